"""All words of a treebank: the time beside one plain pass, and the memory for ten times as many."""

import argparse
import random
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import torch
import transformers

import studyc
from benchmarks.timing import print_setup

SOURCE = "google-bert/bert-base-cased"
SENTENCES = 2000
# The peak that the system reports for a child starts from its parent's, so the child reads its own.
PEAK = """
import re, studyc
studyc.activations({study!r}, layer={layer}, out={out!r})
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])"""


def drawn_sentences(count):
    """Of English lengths, 12.5 words on average. Some words are several tokens."""
    vocabulary = transformers.AutoTokenizer.from_pretrained(SOURCE).get_vocab()
    rng, words = random.Random(0), sorted(word for word in vocabulary if word.isalpha())
    lengths = (min(80, 1 + int(rng.gammavariate(1.5, 8))) for _ in range(count))
    return [[rng.choice(words) + "s" * (rng.random() < 0.2) for _ in range(n)] for n in lengths]


def study_of(sentences, folder):
    lines = [
        "".join(
            f"{i}\t{word}\t_\t{len(word) % 2}" + "\t_" * 6 + "\n" for i, word in enumerate(s, 1)
        )
        for s in sentences
    ]
    (file := folder / f"{len(sentences)}.conllu").write_text("\n".join(lines), "utf-8")
    task = {"examples": {"file": str(file)}, "prompt": "{before}{word}{after}"}
    return {
        "studyc": 1,
        "name": "words",
        "models": {"bert": {"source": SOURCE, "dtype": "float32"}},
        "tasks": {"words": task | {"read_at": "mean:word", "concepts": {"upos": None}}},
        "probes": {"tags": {"type": "linear"}},
    }


@torch.inference_mode()
def plain_pass(sentences, size):
    """Batches of like lengths. It keeps only the longest sentence's first word."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(SOURCE)
    model = transformers.AutoModel.from_pretrained(SOURCE, add_pooling_layer=False)
    texts = sorted(map(" ".join, sentences), key=lambda text: len(tokenizer.tokenize(text)))
    for start in range(0, len(texts), size):
        batch = tokenizer(texts[start : start + size], padding=True, return_tensors="pt")
        hidden = model(**batch).last_hidden_state
    word = batch.word_to_tokens(len(hidden) - 1, 0)
    return texts[-1], hidden[-1, word.start : word.end].mean(0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=64, help="sentences in a plain batch")
    parser.add_argument("--memory-layer", type=int, default=0, help="depth adds time, not memory")
    options = parser.parse_args()
    print_setup()
    transformers.logging.set_verbosity_error()
    many = drawn_sentences(10 * SENTENCES)
    few = many[:SENTENCES]
    with TemporaryDirectory() as name:
        folder = Path(name)
        studies = [study_of(each, folder) for each in (few, many)]
        plain_pass(few[:8], 8)  # both then find the files in memory
        start = perf_counter()
        text, expected = plain_pass(few, options.batch)
        plain, start = perf_counter() - start, perf_counter()
        rows = studyc.activations(studies[0], layer=11, out=folder / "timed")
        ours = perf_counter() - start
        row = sum(map(len, few[: few.index(text.split())]))
        torch.testing.assert_close(torch.tensor(rows[row]), expected, atol=1e-3, rtol=1e-3)
        print(f"{len(rows):,} words: plain {plain:.1f} s, studyc {ours:.1f} s, {ours / plain:.2f}×")
        for sentences, study in zip((few, many), studies, strict=True):
            code = PEAK.format(study=study, layer=options.memory_layer, out=str(folder / "peak"))
            peak = int(subprocess.check_output([sys.executable, "-c", code]))
            print(f"{len(sentences):,} sentences: peak {peak * 1024 / 1e6:,.0f} MB", flush=True)


if __name__ == "__main__":
    main()
