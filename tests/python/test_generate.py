"""Generation from Python, the command and C."""

import ctypes as c
import json
import signal
import subprocess
import threading

import numpy as np
import pytest
import test_c_api as native
import tiny_language as lm
import tiny_models as tiny
from numpy.testing import assert_allclose
from test_c_api import COUNT, FLAG, POINTER, REAL, TEXT, Refused, api

import oarlock as ol

FOREVER = 10**6


@pytest.fixture
def folder(tmp_path):
    return lm.write(tmp_path / "model")


@pytest.fixture
def endless(tmp_path):
    """A model that says "aaa" and so on."""
    weights = lm.weights_that_say(b"a")
    weights["lm_head.weight"][ord("a"), 1] = 2
    return lm.write(tmp_path / "endless", weights, max_position_embeddings=2 * FOREVER)


def answer(*turns, count=5, **system):
    return lm.text_of(lm.greedy(lm.prompt_of(*turns, **system), count))


def command(folder, *flags, stdin=b"", status=0):
    words = [tiny.BUILD / "oarlock", "generate", folder, "--threads", 1, *flags]
    done = subprocess.run(
        list(map(str, words)), input=stdin, capture_output=True, cwd=folder.parent
    )
    assert done.returncode == status, done.stderr
    return (done.stderr if status else done.stdout).decode()


def lines_of(text):
    return [json.loads(line) for line in text.split("\n")[:-1]]


def test_the_model_is_a_layer_from_ids_to_logits(folder):
    model, ids = ol.language.load(folder), lm.prompt_of("row")
    assert dict(model.named_parameters()).keys() == lm.random_weights().keys()
    assert_allclose(model(np.array([ids]))[0], lm.logits_of(ids), atol=1e-4)
    assert (model.stop_ids, model.max_positions) == ([lm.END], 256)
    assert model.tokenizer.encode("é").ids == [0xC3, 0xA9]


def test_each_form_of_prompt(folder):
    model, ids = ol.language.load(folder), lm.prompt_of("row")
    messages = [{"role": "user", "content": "row"}]
    forms = ["row", messages, {"prompt": "row", "completion": "hidden"}, ids, np.array(ids)]
    for prompt in forms:
        made = model.generate(prompt, max_new_tokens=5)
        assert (made, made.ids, made.finish) == (answer("row"), lm.greedy(ids, 5), "length")
    assert model.generate([*forms, "oar"], max_new_tokens=5) == [answer("row")] * 5 + [
        answer("oar")
    ]
    assert model.generate([]) == []
    with pytest.raises(TypeError, match="max_tokens"):
        model.generate("row", max_tokens=5)
    with pytest.raises(TypeError, match="bytes"):
        model.generate(b"row")
    with pytest.raises(ol.Error, match="top_p"):
        model.generate("row", top_p=2)


def test_a_callback_streams_cancels_or_raises(endless):
    model, pieces = ol.language.load(endless), []
    made = model.generate("row", on_text=lambda _, piece: pieces.append(piece) or len(pieces) < 3)
    assert (made, made.finish, pieces) == ("aaa", "cancelled", ["a"] * 3)
    with pytest.raises(KeyboardInterrupt):
        model.generate("row", on_text=lambda *_: signal.raise_signal(signal.SIGINT))
    assert model.generate("row", max_new_tokens=2) == "aa"


@pytest.mark.parametrize("lora", [False, True])
def test_what_was_trained_is_generated_and_saved(folder, tmp_path, lora):
    model, prompt = ol.language.load(folder), lm.prompt_of("row")
    if lora:
        model.add_lora(4)
        assert model.model.layers.sublayers()[0].self_attn.q_proj.lora_A.weight.shape[0] == 4
    assert model.generate("row", max_new_tokens=5, keep_cache=True) == answer("row")
    ids = np.array([[*prompt, *b"on", lm.END]])
    labels = np.where(np.arange(1, ids.size) < len(prompt), -100, ids[:, 1:])
    trainer = ol.Model(model)
    trainer.prepare(ol.optimizer.Adam(0.02, parameters=model.parameters()), model.loss())
    losses = [trainer.train_batch([ids[:, :-1]], [labels])[0] for _ in range(40)]
    wanted = tiny.cross_entropy(lm.logits_of(ids[0, :-1])[-3:], ids[0, -3:])
    assert_allclose(losses[0], wanted, rtol=1e-5)
    assert any("linear_cross_entropy" in k.name for k in trainer.train_report().kernels)
    made = model.generate("row", keep_cache=True)
    assert (made, made.finish) == ("on", "stop")

    model.save(tmp_path / "saved")
    model.save(tmp_path / "merged", merged=True)
    assert ol.language.load(tmp_path / "merged").generate("row") == "on"
    flags = [folder, "--adapter", "saved"] if lora else [tmp_path / "saved"]
    assert command(*flags, "--prompt", "row") == "on\n"


def test_quantised_weights_are_frozen_and_generate_as_they_compute(folder):
    model, ids = ol.language.load(folder, quantize="int4"), lm.prompt_of("row")
    assert not any(weight.trainable for weight in model.parameters())
    made = model.generate(ids, max_new_tokens=5)
    logits = model(np.array([ids + made.ids]))[0]
    assert made.ids == logits[len(ids) - 1 : -1].argmax(-1).tolist()
    assert not np.allclose(logits, lm.logits_of(ids + made.ids), atol=1e-2)
    flags = ["--quantize", "int4", "--prompt", "row", "--max-new-tokens", 5, "--json"]
    assert json.loads(command(folder, *flags))["completion"] == made


def test_save_refuses_rounded_weights_and_other_formats(folder, tmp_path):
    with pytest.raises(ol.Error, match="rounded weights"):
        ol.language.load(folder, quantize="int8").save(tmp_path / "saved")
    for model in [ol.language.load(folder), ol.language.load(folder).add_lora()]:
        with pytest.raises(ol.Error, match="saved as a folder or"):
            model.save(tmp_path / "saved.onnx")
    assert list(tmp_path.iterdir()) == [folder]


def test_named_columns_and_answers_to_a_redirected_stream(folder, tmp_path):
    data, log = tmp_path / "in.csv", tmp_path / "log"
    data.write_text("a,q\nhidden,row\n")
    made = ol.language.load(folder).generate_file(data, log, columns=["q", "a"], max_new_tokens=5)
    assert made == [answer("row")]
    once = log.read_text()
    flags = ["--data", data, "--columns=q,a", "--max-new-tokens=5", "--out=/dev/stdout"]
    with log.open("a") as stream:
        subprocess.run(
            [tiny.BUILD / "oarlock", "generate", folder, *flags], stdout=stream, check=True
        )
    assert log.read_text() == 2 * once


def test_the_command_answers_a_prompt_and_chats(folder):
    flags = ["--max-new-tokens", 5, "--json", "--system", "Sail."]
    one = json.loads(command(folder, "--prompt", "row", *flags))
    assert (one["completion"], one["tokens"]) == (answer("row", system="Sail."), 5)
    assert one["prompt_tokens"] == len(lm.prompt_of("row", system="Sail."))
    assert min(one["prompt_tokens_per_second"], one["tokens_per_second"]) > 0
    first, second = lines_of(command(folder, *flags, stdin=b"row\r\n\noar"))
    assert first["completion"] == one["completion"]
    assert second["completion"] == answer("row", one["completion"], "oar", system="Sail.")


def test_the_command_passes_on_how_to_draw(folder):
    options = {"temperature": 3, "top_k": 9, "top_p": 0.8, "repetition_penalty": 1.5, "seed": 4}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    made = json.loads(command(folder, "--prompt", "row", "--json", *flags))
    assert made["completion"] == ol.language.load(folder).generate("row", **options)


def test_a_model_cannot_drive_the_terminal(tmp_path):
    text = "\x1b[2J\r\t\x9b\x7f\0水"
    folder = lm.write(tmp_path / "model", lm.weights_that_say(text.encode()))
    assert command(folder, "--prompt", "row") == "\\x1b[2J\\x0d\t\\x9b\\x7f\\x00水\n"
    line = command(folder, "--prompt", "row", "--json")
    assert line[:-1].isprintable()
    assert json.loads(line)["completion"] == text


def test_the_command_answers_a_file_in_order(folder, tmp_path):
    turns = ["row", "a longer turn", "é", "oar", "the longest turn of all"]
    rows = "".join(
        json.dumps({"prompt": t, "completion": "x"}, ensure_ascii=False) + "\n" for t in turns
    )
    (tmp_path / "in.jsonl").write_text(rows, encoding="latin-1")
    flags = ["--data", "in.jsonl", "--encoding", "latin1", "--max-new-tokens", 5, "--batch-size", 3]
    assert json.loads(command(folder, *flags, "--out", "out.jsonl", "--json"))["samples"] == 5
    written = (tmp_path / "out.jsonl").read_text()
    assert [row["completion"] for row in lines_of(written)] == [answer(turn) for turn in turns]

    for taken in ["in.jsonl", "model/config.json"]:
        assert "would replace" in command(folder, *flags, "--out", taken, status=2)
    (tmp_path / "in.jsonl").write_text('{"prompt": "x"}\n\n' + json.dumps({"prompt": "x" * 300}))
    assert "line 3" in command(folder, *flags, "--out", "out.jsonl", status=1)
    assert (tmp_path / "out.jsonl").read_text() == written


def test_ctrl_c_stops_an_answer(endless):
    words = [
        tiny.BUILD / "oarlock",
        "generate",
        endless,
        "--prompt=row",
        f"--max-new-tokens={FOREVER}",
    ]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.read(1) == b"a"
        process.send_signal(signal.SIGINT)
        printed, errors = process.communicate(timeout=60)
    assert (process.returncode, errors, printed.strip(b"a")) == (
        1,
        b"oarlock: interrupted\n",
        b"\n",
    )


def test_a_cancelled_file_replaces_nothing(endless, tmp_path):
    (tmp_path / "in.jsonl").write_text('{"prompt": "row"}\n')
    (tmp_path / "out.jsonl").write_text("earlier")
    model = ol.language.load(endless)
    model.generate_file(tmp_path / "in.jsonl", tmp_path / "out.jsonl", on_text=lambda *_: False)
    assert (tmp_path / "out.jsonl").read_text() == "earlier"
    rows = lines_of((tmp_path / "out.unfinished.jsonl").read_text())
    assert rows == [{"completion": "a", "finish": "cancelled"}]


IDS = c.POINTER(COUNT)
Message = native.struct(role=TEXT, content=TEXT)
Completion = c.POINTER(native.struct(text=POINTER, bytes=COUNT, ids=IDS, count=COUNT, finish=TEXT))
OnText = c.CFUNCTYPE(FLAG, COUNT, POINTER, COUNT, POINTER)
prompt = native.options(
    text=TEXT, messages=c.POINTER(Message), message_count=COUNT, row=TEXT, ids=IDS, id_count=COUNT
)
prompt_file = native.options(path=TEXT, encoding=TEXT, columns=c.POINTER(TEXT), column_count=COUNT)
generation = native.options(
    **{"max_new_tokens": COUNT, "temperature": REAL, "top_k": COUNT, "top_p": REAL},
    **{"penalty": REAL, "seed": IDS, "batch_size": COUNT, "keep_cache": COUNT, "on_text": OnText},
)


def parts_of(completion):
    made = completion.contents
    parts = c.string_at(made.text, made.bytes).decode(), made.ids[: made.count], made.finish
    api.library.oarlock_completion_free(completion)
    return parts


def test_c_generates_from_each_form_of_prompt(folder, tmp_path):
    model, ids = api.result("language_load", folder, None), lm.prompt_of("row")

    def generate(form, **options):
        options = generation(max_new_tokens=5, **options)
        return parts_of(api.result("language_generate", model, form, options, kind=Completion))

    for form in [
        prompt(text=b"row"),
        prompt(messages=(Message * 1)((b"user", b"row")), message_count=1),
        prompt(row=b'{"prompt": "row"}'),
        prompt(ids=(COUNT * len(ids))(*ids), id_count=len(ids)),
    ]:
        assert generate(form, temperature=-1) == (answer("row"), lm.greedy(ids, 5), b"length")
    drawn = ol.language.load(folder).generate("row", max_new_tokens=5, temperature=9, seed=0)
    assert generate(prompt(text=b"row"), temperature=9, seed=(COUNT * 1)(0))[1] == drawn.ids
    for wrong in [prompt(), prompt(text=b"row", row=b"{}"), None]:
        with pytest.raises(Refused) as refusal:
            generate(wrong)
        assert refusal.value.args[0] == native.INVALID_ARGUMENT
    paths = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    paths[0].write_text('{"q": "row", "a": "hidden"}\n')
    data = prompt_file(path=bytes(paths[0]), columns=(TEXT * 2)(b"q", b"a"), column_count=2)
    api.language_generate_file(model, data, paths[1], generation(max_new_tokens=5))
    assert json.loads(paths[1].read_text())["completion"] == answer("row")
    api.library.oarlock_language_free(model)


@pytest.mark.parametrize("from_thread", [False, True])
def test_c_streams_and_cancels(endless, from_thread):
    model, pieces, completion = api.result("language_load", endless, None), [], Completion()

    def on_text(_prompt, piece, size, _context):
        pieces.append(c.string_at(piece, size))
        if len(pieces) == 3 and from_thread:
            thread = threading.Thread(target=api.library.oarlock_language_cancel, args=[model])
            thread.start()
            thread.join()
        return len(pieces) == 3 and not from_thread

    row = prompt(text=b"row")
    with pytest.raises(Refused) as refusal:
        api.language_generate(model, row, generation(on_text=OnText(on_text)), c.byref(completion))
    assert (refusal.value.args[0], pieces) == (native.CANCELLED, [b"a"] * 3)
    assert parts_of(completion) == ("aaa", [ord("a")] * 3, b"cancelled")
    again = api.result(
        "language_generate", model, row, generation(max_new_tokens=2), kind=Completion
    )
    assert parts_of(again)[0] == "aa"
    api.library.oarlock_language_free(model)


def test_c_gets_the_text_that_was_held_back_when_it_cancels(tmp_path):
    folder = lm.write(tmp_path / "model", lm.weights_that_say(b"\xe6\xe7a"))
    model, pieces, completion = api.result("language_load", folder, None), [], Completion()
    keep = OnText(lambda _prompt, piece, size, _: pieces.append(c.string_at(piece, size)) or 1)
    with pytest.raises(Refused):
        api.language_generate(
            model, prompt(text=b"row"), generation(on_text=keep), c.byref(completion)
        )
    assert b"".join(pieces).decode() == parts_of(completion)[0] == "\ufffd\ufffd"
    api.library.oarlock_language_free(model)


def test_c_encodes_and_decodes(folder):
    model = api.result("language_load", folder, None)
    tokenizers = api.result("language_tokenizer", model), api.result("tokenizer_load", folder)
    api.library.oarlock_language_free(model)
    text = "é\0<|end|>".encode()
    for tokenizer in tokenizers:
        ids, decoded = IDS(), POINTER()
        count = api.result(
            "tokenizer_encode", tokenizer, text, COUNT(len(text)), 1, c.byref(ids), kind=COUNT
        )
        assert ids[: count.value] == [0xC3, 0xA9, 0, lm.END]
        for skips, wanted in [(0, text), (1, text[:3])]:
            size = api.result(
                "tokenizer_decode", tokenizer, ids, count, skips, c.byref(decoded), kind=COUNT
            )
            assert c.string_at(decoded, size.value + 1) == wanted + b"\0"
            api.library.oarlock_text_free(decoded)
        api.library.oarlock_ids_free(ids)
        api.library.oarlock_tokenizer_free(tokenizer)
