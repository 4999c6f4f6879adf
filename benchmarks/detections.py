"""Inputs for a detector's matcher."""

import torch

CLASSES = 91


def random_batch(
    images: int, queries: int, most: int, device: str = "cpu"
) -> tuple[dict[str, torch.Tensor], list[dict[str, torch.Tensor]]]:
    """An untrained detector's outputs, and 1 to `most` targets in each image."""
    torch.manual_seed(0)
    outputs = {
        "logits": torch.randn(images, queries, CLASSES).to(device),
        "pred_boxes": torch.randn(images, queries, 4).sigmoid().to(device),
    }
    targets = [
        {
            "class_labels": torch.randint(CLASSES, (count,)).to(device),
            "boxes": (0.05 + torch.rand(count, 4) * torch.tensor([0.9, 0.9, 0.4, 0.4])).to(device),
        }
        for count in torch.randint(1, most + 1, (images,)).tolist()
    ]
    return outputs, targets
