from occrl.report._page import Headline, Report, Section


def test_every_text_stays_text():
    name = '<x a="b">'
    section = Section("id", name, name, png=b"png", table=[[name], [name]])
    page = Report(name, [Headline(name, name, name)], [section]).html(name, [name], name)
    assert "<x" not in page
    assert page.count("&lt;x a=&#34;b&#34;&gt;") == 13
