"""Run by torchrun: trains each job, and saves what this rank drew and the weights it ended with."""

import json
import os
import sys
from pathlib import Path

import torch

import occrl
from occrl.factors import FactorsMethod
from occrl.objects import ObjectnessMethod
from occrl.training._run import RunFolder

out, rank = Path(sys.argv[1]), os.environ["RANK"]
seen = {}


def watch(owner, name, note):
    original = getattr(owner, name)

    def watched(*arguments):
        result = original(*arguments)
        seen.setdefault(name, []).append(note(arguments[0], result))
        return result

    setattr(owner, name, watched)


def loss_and_weights(method, losses):
    weights = torch.cat([each.detach().flatten() for each in method.module.parameters()])
    return sum(losses.values()).item(), weights


for method in (ObjectnessMethod, FactorsMethod):
    watch(method, "step", loss_and_weights)
watch(RunFolder, "save_checkpoint", lambda *_: True)

for preset, (data, overrides) in json.loads(sys.argv[2]).items():
    seen.clear()
    model = occrl.train(preset, data=data, out=out / preset, overrides=overrides)
    try:
        occrl.train(preset, out=out / preset, overrides={"train.steps": 1}, resume=True)
    except ValueError as error:
        seen["refusal"] = str(error)
    torch.save({"weights": model.module.state_dict(), **seen}, out / f"{preset}-{rank}.pt")
