"""llama.cpp's real `llama-finetune` on a tiny model. It needs the program on PATH, and the `gguf` package."""

import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from helpers import finding, scan_one, write

WIDTH, HEADS, VOCABULARY = 32, 2, 259
EASY, HARD = "abab " * 1600, "".join(np.random.default_rng(0).choice(list("cdefghijklmnopqrstuvwxyz"), 4000))


@pytest.fixture(scope="module")
def finetune(tmp_path_factory):
    if not shutil.which("llama-finetune"):
        refuse = pytest.fail if os.environ.get("LOSSDOCTOR_REQUIRE_LLAMA") == "1" else pytest.skip
        refuse("needs llama-finetune")
    folder = tmp_path_factory.mktemp("llama")
    write_model(folder / "tiny.gguf")

    def run(text, *options):
        write(folder, text, "text.txt")
        command = ["llama-finetune", "-m", "tiny.gguf", "-f", "text.txt", "-c", "256", "-t", "1", *options]
        # This build cannot train through the faster way of writing its cache.
        environment = os.environ | {"LLAMA_SET_ROWS": "0"}
        done = subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=120, check=True)  # fmt: skip
        return done.stdout

    return run


def write_model(path):
    import gguf

    writer, rng = gguf.GGUFWriter(path, "llama"), np.random.default_rng(0)
    writer.add_context_length(256)
    writer.add_embedding_length(WIDTH)
    writer.add_block_count(1)
    writer.add_feed_forward_length(WIDTH)
    writer.add_head_count(HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))])
    writer.add_token_scores([0.0] * VOCABULARY)
    writer.add_token_types([2, 3, 3, *[6] * 256])
    square = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
    for name, rows in {"token_embd": VOCABULARY, "output": VOCABULARY, **{f"blk.0.{one}": WIDTH for one in square}}.items():  # fmt: skip
        writer.add_tensor(f"{name}.weight", rng.normal(0, 0.05, (rows, WIDTH)).astype(np.float32))
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        writer.add_tensor(f"{name}.weight", np.ones(WIDTH, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.mark.parametrize("micro_batch", ["256", "64"], ids=["a step a batch", "accumulated"])
def test_its_epochs_its_length_and_its_ending(finetune, tmp_path, micro_batch):
    log = finetune(EASY, "-b", "256", "-ub", micro_batch, "-epochs", "3", "-lr", "1e-5")
    run = scan_one(write(tmp_path, log))._run
    assert (run.finished, set(run.loss.epoch), run.stages, len(run.restarts)) == (True, {0, 1, 2}, (), 0)
    cut = scan_one(write(tmp_path, log[: log.rindex(b"epoch 1 lr") // 10 * 9]))
    assert "epoch 2 of 3" in finding(cut, "incomplete").message


def test_batch_losses_come_out_of_its_mean_in_the_order_of_the_text(finetune, tmp_path):
    log = finetune(EASY + HARD + EASY, "-b", "256", "-ub", "256", "-epochs", "2", "-lr", "1e-5")
    loss = scan_one(write(tmp_path, log))._run.loss
    second = loss.value[loss.epoch == 1]
    assert second.mean() == pytest.approx(
        float(re.findall(rb"train: \[[^\]]*\] data=\S+ loss=([\d.]+)", log)[-1]), abs=1e-4
    )
    quarter = len(second) // 4
    assert second[len(second) // 2] > max(*second[:quarter], *second[-quarter:])
