"""The model view: its rows, numbers and strips, in the panel's parts and in both reports."""

import numpy as np
import pytest
from PIL import ImageColor

from tests.view.pages import parse, pixels, words
from tests.view.plotting import Browser
from tests.view.watching import SHAPE, Watching, two_fits
from tfnb.record.finding import Finding, Origin
from tfnb.record.layer import LayerInfo
from tfnb.record.leaf import Leaf
from tfnb.view.markup import RED, saved_size
from tfnb.view.model.table import ModelView
from tfnb.view.static import REPORT_BYTES, static_report
from tfnb.view.text import text_report

NESTED = ["stem", "a", "a/one", "a/two", "b", "b/one", "b/two", "head"]
DEAD = Finding("dead-units", "warning", "`b/two` is dead", 3, "b/two")


def labels(recording, **request):
    return [row.label for row in ModelView(recording).table(**request).rows]


def numbers(table, key):
    row = next(row for row in table.rows if row.key == key)
    return {measure: cell.text for measure, cell in zip(table.measures, row.cells, strict=True)}


def test_rows_are_in_order_of_execution_and_blocks_are_folded_unless_they_hold_a_finding():
    assert labels(Watching(NESTED).train(6).finish()) == ["inputs", "stem", "a", "b", "head"]
    recording = Watching(NESTED).train(6).finish(DEAD)
    assert labels(recording) == ["inputs", "stem", "a", "b", "one", "two", "head"]
    folded = ModelView(recording).table(folds=[("b", False)])
    assert [row.label for row in folded.rows if row.severity] == ["b"]


@pytest.mark.parametrize(("asked", "sampled"), [(None, 8), (5, 4), (4, 4), (-1, 0)])
def test_the_numbers_are_those_of_the_sampled_step_that_heads_them(asked, sampled):
    table = ModelView(Watching(["one", "two"]).train(10).finish()).table(asked)
    assert table.step == sampled
    assert numbers(table, "two") == {
        "output": f"0 … {20 + sampled}",
        "dead": f"{sampled}%",
        "gradient": "0.1",
        "update": "2e-3",
    }


def test_a_layer_that_did_not_run_in_a_step_shows_no_other_steps_numbers():
    watching = Watching(["one", "two"]).train(4)
    del watching.layers[1]
    table = ModelView(watching.train(4).finish()).table()
    assert set(numbers(table, "two").values()) == {""}
    assert table.rows[-1].strip.endswith(" " * 4)


def test_strips_share_one_logarithmic_scale():
    table = ModelView(Watching(list("abcd")).train(8).finish()).table(measure="gradient")
    assert [row.strip for row in table.rows[1:]] == [digit * 8 for digit in "fa50"]


def test_the_strips_show_what_the_worst_finding_rests_on_and_its_number_is_marked():
    found = [
        Finding("diverging", "warning", "Large", 0, rank=0),
        Finding("dead-units", "error", "Dead", 3, "b", rank=1),
    ]
    view = ModelView(Watching(["a", "b"]).train(8).finish(*found))
    assert view.table().measure == "dead"
    for step, levels in ((2, ["plain"] * 4), (4, ["plain", "alarm", "plain", "plain"])):
        assert [cell.level for cell in view.table(step).rows[-1].cells] == levels


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        ([f"stage{n // 20}_conv{n}" for n in range(60)], ["stage0…", "stage1…", "stage2…"]),
        (
            [f"{'add' if n % 12 == 11 else 'conv'}{n}" for n in range(37)],
            ["conv0 … add11", "conv12 … add23", "conv24 … add35", "conv36"],
        ),
        ([f"conv{n}" for n in range(35)], [f"conv{n} … conv{n + 4}" for n in range(0, 35, 5)]),
    ],
)
def test_a_long_flat_model_is_gathered_by_name_or_by_residual_block_or_evenly(paths, expected):
    watching = Watching(paths, kind=lambda path: "Add" if path.startswith("add") else "Conv2D")
    assert labels(watching.train(1).finish())[1:] == expected


@pytest.mark.parametrize("period", [1, 2, 24, 25, 1000])
def test_500_layers_fit_on_a_screen_and_each_can_be_reached(period):
    paths = [f"layer{n}" for n in range(500)]
    watching = Watching(paths, kind=lambda path: "Dense" if (int(path[5:]) + 1) % period else "Add")
    view = ModelView(watching.train(1).finish())
    assert len(view.tree()) <= 1 + 20
    nodes = [node for top in view.tree()[1:] for node in top.walk()]
    assert [node.key for node in nodes if not node.is_heading] == paths


def test_both_reports_have_the_findings_then_the_loss_then_the_layers():
    recording = Watching([*NESTED, "<i>"]).train(6).finish(Finding("input-scale", "note", "Odd"), DEAD)
    page, text = parse(static_report(recording)), text_report(recording)
    parts = page.select(".tfnb-finding, .tfnb-history, .tfnb-layers")
    assert [words(part).split()[0] for part in parts] == ["⚠", "ⓘ", "loss", "layer,"]
    rows = [[words(cell) for cell in row.select("td")] for row in page.select(".tfnb-layers tbody tr")]
    assert rows[5] == ["two ⚠ Conv2D", "4×6×6×3", "0 … 74", "4%", "0.1", "2e-3", ""]
    assert rows[-1][0] == "<i> Conv2D"
    assert text.index("is dead") < text.index("loss") < text.index("layer, at step 4")
    assert "two ⚠ Conv2D 4×6×6×3 0 … 74 4% 0.1 2e-3 " in " ".join(text.split())


def test_a_run_that_ends_in_nan_is_shown_at_the_step_where_that_began():
    watching = Watching(["a", "b"]).train(4)
    for step in range(4, 8):
        watching.recorder.clock.announce(progress := watching.recorder.clock.own())
        outputs = np.full(SHAPE, 1.0 if step == 4 else np.nan), np.full(SHAPE, np.nan)
        seen = {info: {"output": one} for info, one in zip(watching.layers, outputs, strict=True)}
        watching.recorder.observe(seen, step)
        watching.recorder.clock.end_call(progress, step)
    recording = watching.finish(Finding("non-finite", "error", "NaN", 4, "b", origin=Origin("forward")))
    rows = parse(static_report(recording)).select(".tfnb-layers tr")
    assert words(rows[0].td) == "layer, at step 4"
    assert [words(row.select("td")[2]) for row in rows[2:]] == ["1 … 1", "NaN"]
    is_red = (pixels(rows[3].img)[0] == ImageColor.getrgb(RED)).all(-1)
    assert is_red.tolist() == [False] * 128 + [True] * 128
    with Browser(recording) as browser:
        browser.ask()
        assert browser.parts["head"]["opening"] == [None, 4, True]


@pytest.mark.parametrize("shape", [(3, 12, 12, 1), (3, 5)])
def test_an_origin_shows_its_row_of_the_batch_as_an_image_if_it_is_one(shape):
    batch = [np.zeros(shape, "float32"), np.array([7, 8, 9])]
    batch[0][1] = 1
    finding = Finding("non-finite", "error", "NaN", origin=Origin("input", batch=batch, row=1))
    aside = parse(static_report(Watching(["a"]).train(1).finish(finding))).select_one(".tfnb-batch-row")
    if len(shape) == 4:
        assert (pixels(aside.img) == 255).all()
    assert [words(part) for part in aside.select("div div div")][-1] == "8"
    assert ("[1, 1, 1, 1, 1]" in words(aside)) == (len(shape) == 2)


def test_the_status_line_counts_only_what_the_user_printed():
    watching = Watching(["a"]).train(4)
    assert text_report(watching.recording).startswith("● running · 4 steps · 1 layer · 0.")
    watching.recorder.print("x\n", [Leaf("x", np.ones(2))])
    assert " · no problem found · 1 tensor printed · " in text_report(watching.finish())


def test_no_problem_is_claimed_to_be_absent_after_a_fault_of_tfnbs_own():
    watching = Watching(["a"]).train(2)
    with watching.recorder.guard("sampling"):
        raise KeyError
    assert "no problem found" not in text_report(watching.finish())


def test_of_many_findings_the_worst_are_unfolded_and_the_others_when_they_are_selected():
    paths = [f"a_rather_long_name_for_a_layer{n}" for n in range(500)]
    found = [Finding("dead-units", "warning", "Dead", 0, path) for path in paths[::25]]
    recording = Watching(paths).train(3).finish(*found, Finding("non-finite", "error", "NaN", 0, paths[310]))
    report = static_report(recording)
    assert saved_size(report) < REPORT_BYTES
    names = [words(row.td) for row in parse(report).select(".tfnb-layers tbody tr")]
    assert len(names) == 1 + 20 + 2 * 25
    assert [name for name in names if "✗" in name] == [f"{paths[310]} ✗ Conv2D"]
    assert names[-1].endswith("499 ⚠ 25 layers")
    assert "499 ⚠" in text_report(recording)
    assert paths[475] in labels(recording, selected=recording.layers[paths[475]].output)


def test_a_real_models_rows_open_their_outputs_gradients_and_weights():
    import keras

    import tfnb

    keras.utils.set_random_seed(0)
    block = keras.Sequential([keras.layers.Dense(4, "tanh", name="inner")], name="block")
    model = keras.Sequential([keras.Input([3]), block, keras.layers.Dense(1, name="head")])
    model.compile("sgd", "mse")
    with tfnb.capture(watch=True) as run:
        model.fit(np.ones((8, 3)), np.ones((8, 1)), batch_size=2, verbose=0)
    with Browser(run._recording) as browser:
        browser.ask(folds=[["block", True]])
        rows = browser.parts["model"]["rows"]
        assert [("".join(row["label"]), row["depth"]) for row in rows] == [
            ("inputs", 0),
            ("block", 0),
            ("inner", 1),
            ("head", 0),
        ]
        browser.ask(series=rows[2]["opens"])
        choices = {group: dict(views) for group, views in browser.parts["related"]["choices"]}
        assert list(choices) == ["", "kernel", "bias"]
        for key in (choices[""]["gradient"], choices["kernel"]["weights"], choices["bias"]["update"]):
            assert browser.ask(series=key, tab="chart")["chart"]["svg"]


def link_of_finding(recording):
    link = parse(static_report(recording, charts=False)).select_one(".tfnb-finding [data-tfnb-series]")
    return [link.get(f"data-tfnb-{part}") for part in ("series", "step", "element")]


def test_two_fits_are_each_under_its_name_and_at_its_own_last_step():
    recording = two_fits()
    table = ModelView(recording).table()
    assert [(row.label, row.depth) for row in table.rows] == [
        *[("good", 0), ("inputs", 1), ("hidden", 1), ("out", 1)],
        *[("<bad>", 0), ("inputs", 1), ("hidden", 1), ("head", 1)],
    ]
    assert [row.key for row in table.rows if row.severity] == ["history/inputs@model2"]
    assert (table.step, table.rows[0].kind, numbers(table, "out")["output"]) == (10, "at step 4", "0 … 24")
    for report in (text_report(recording), words(parse(static_report(recording))).partition("series of")[0]):
        assert "<bad>: Large inputs reach" in report
        assert "@" not in report


@pytest.mark.parametrize("named", [True, False])
def test_a_finding_leads_to_its_own_models_inputs(named):
    recording = two_fits(named)
    assert link_of_finding(recording) == ["history/inputs@model2", "6", None]
    with Browser(recording) as browser:
        title = browser.ask(series="history/inputs@model2")["name"]
    assert title == ("<bad>: inputs" if named else "model 2: inputs")


def test_a_blamed_layer_is_unfolded_at_any_depth_and_marked_though_it_has_no_dead_units():
    watching = Watching(["stem", "a", "a/b", "a/b/dense", "a/b/relu", "a/c", "a/c/dense"]).train(2)
    del watching.recording.layers["a/b/dense"].series["dead"]
    rows = ModelView(watching.finish(Finding("dead-units", "error", "Dead", 0, "a/b/dense"))).table().rows
    assert [row.label for row in rows] == ["inputs", "stem", "a", "b", "dense", "relu", "c"]
    assert [(row.key, row.cells[0].level) for row in rows if row.severity] == [("a/b/dense", "alarm")]


@pytest.mark.parametrize(
    ("code", "origin", "expected"),
    [
        ("non-finite", Origin("forward", index=(70,)), ["layers/b/output", "1", "2,1"]),
        ("non-finite", Origin("input", index=(3,)), ["history/labels", "1", "3"]),
        ("non-finite", Origin("backward", index=(0, 1), values=(1.0,)), ["layers/b/output", "1", "0,1"]),
        ("out-of-range", Origin("forward", index=(1, 0), values=(2,)), ["history/inputs", "1", "1,0"]),
        ("out-of-range", Origin("forward", index=(1, 0), values=(99,)), ["layers/b/output", "1", None]),
    ],
)
def test_an_origin_leads_to_its_element_only_where_the_value_bears_it_out(code, origin, expected):
    watching, output = Watching(["a", "b"]).train(1), np.ones((4, 2))
    output[2, 1] = np.nan
    batch = {"inputs": np.arange(8).reshape(4, 2), "labels": np.array([0, 0, 0, np.nan])}
    watching.recorder.report(batch, 1, "train", 0.0)
    watching.recorder.observe({watching.layers[1]: {"output": output}}, 1)
    finding = Finding(code, "error", "Bad", 1, "b", origin=origin)
    assert link_of_finding(watching.finish(finding)) == expected


@pytest.mark.parametrize(
    ("shape", "data_format", "axes"),
    [
        ((2, 5, 9, 7), "channels_first", "kkhw"),
        ((2, 5, 9, 9), "channels_last", "khwk"),
        ((2, 5, 9, 9), "", "kkhw"),
        ((2, 9, 9, 9), "", "khwk"),
    ],
)
def test_feature_maps_have_their_channels_where_a_layer_of_their_shape_says(shape, data_format, axes):
    watching, layers = Watching([]), [LayerInfo("conv", data_format=data_format), LayerInfo("relu")]
    watching.recorder.observe({info: {"output": np.ones(shape)} for info in layers}, 0)
    with Browser(watching.finish()) as browser:
        assert browser.ask(series="layers/relu/output", tab="images")["images"]["axes"] == axes


@pytest.mark.parametrize("channels", [1, 3, 6])
def test_a_kernel_is_shown_as_its_filters(channels):
    watching, kernel = Watching(["conv"]).train(1), np.zeros((3, 3, channels, 5))
    kernel[0, :, :, 2] = 1
    watching.recorder.print("", [Leaf("weights/conv/depthwise_kernel", kernel, verbatim=True, kind="watch")])
    with Browser(watching.finish()) as browser:
        detail = browser.ask(series="weights/conv/depthwise_kernel", tab="images")
    tiles = [pixels(tile) for tile in parse(detail["images"]["html"]).select(".tfnb-grid img")]
    assert (detail["pictures"], [tile.max() for tile in tiles]) == ("Filters", [0, 0, 255, 0, 0])
    assert (tiles[2][0].min(), tiles[2][-1].max()) == (255, 0)


def test_each_channel_can_have_its_own_range():
    watching, ramp = Watching([]), np.linspace(0, 1, 16).reshape(1, 4, 4, 1)
    watching.recorder.observe({LayerInfo("conv"): {"output": ramp * [100, 1, 0]}}, 0)
    with Browser(watching.finish()) as browser:
        for pixel_range, brightest in ((None, [255, 3, 0]), ("each", [255, 255, 0])):
            images = browser.ask(series="layers/conv/output", tab="images", pixel_range=pixel_range)["images"]
            assert [
                pixels(tile).max() for tile in parse(images["html"]).select(".tfnb-grid img")
            ] == brightest


def test_feature_maps_that_were_not_kept_come_from_a_copy_or_else_the_table_goes_to_their_step(tmp_path):
    import keras

    import tfnb

    x, y = np.random.default_rng(0).random((96, 16, 16, 1), "float32"), np.arange(96.0)
    conv = keras.layers.Conv2D(16, 1, trainable=False, name="conv")
    model = keras.Sequential([keras.Input(x.shape[1:]), conv, keras.layers.Flatten(), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(1e-5), "mse")
    with tfnb.capture(watch=True, memory=48_000_000) as run:
        model.fit(x, y, batch_size=8, shuffle=False, verbose=0)
    run.save(tmp_path)
    assert [record.step for record in run.layers["conv"].output if record.value is not None][3:5] == [4, 8]

    for shown, step in ((run, 5), (tfnb.load(tmp_path), 4)):
        with Browser(shown._recording) as browser, tfnb.capture(watch=True) as other:
            request = {"series": "layers/conv/output", "cursor": [None, 5, True], "example": 3}
            page = parse(browser.ask(tab="images", **request)["images"]["html"])
            assert browser.parts["model"]["step"] == step
            corner = browser.ask(tab="values", origin=[3, 0, 0, 0], **request)["values"]["cells"][0][0][0]
        assert [*page.select_one(".tfnb-example").stripped_strings] == [
            "inputs[3]",
            "labels[3]",
            f"{8 * step + 3}",
        ]
        assert float(corner) == pytest.approx(float(conv(x[8 * step + 3][None])[0, 0, 0, 0]), rel=1e-5)
        assert (other.history, other.layers) == ({}, {})
