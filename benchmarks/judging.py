"""Gets the verdicts on planted worlds from `studyc.run`, as a user would."""

import json
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import studyc

UNPERIODIC = (None, "line", "smooth", "unordered")
_WORLDS_IN_A_STUDY = 50
# These only divide Tier A from Tier B, and no count reads the tier.
_THRESHOLDS = {"shape_permutations": 2, "jitter_draws": 2, "jitter_bootstraps": 2}
_VERDICTS = """
SELECT verdicts.*, e.period AS strict_period, e.second_period AS strict_second_period
FROM verdicts LEFT JOIN (FROM strict_shape_evidence WHERE chosen) e USING (cell) ORDER BY cell"""


def judge(worlds, claims=None, **thresholds):
    """Each world's row of `verdicts`."""
    models, tasks = {}, {}
    with TemporaryDirectory() as name:
        for index, world in enumerate(worlds):
            key = f"w{index}"
            columns = world.columns | {"row": np.arange(len(world.activations))}
            table, header = np.column_stack(list(columns.values())), ",".join(columns)
            np.savetxt(Path(name, f"{key}.csv"), table, "%d", ",", header=header, comments="")
            concepts = dict.fromkeys(world.related) | {"c": {"related": world.related}}
            tasks[key] = {"examples": {"file": f"{key}.csv"}, "concepts": concepts}
            if world.readout is None:
                np.savez(Path(name, key), **{"0": world.activations.astype(np.float32)})
                models[key] = {"activations": f"{key}.npz", "tasks": [key]}
            else:
                _save_model(Path(name, key), world)
                models[key] = {"source": f"./{key}", "layers": [0], "tasks": [key]}
                tasks[key] |= {"prompt": "t{row}", "answer": "'a' + str(u)", "keep": "all"}
                tasks[key]["match"] = "prefix"
        probe = {"type": "centroid", "concepts": ["c"], "diagnostics": False}
        probe |= {"claims": claims} if claims else {}
        study = {"studyc": 1, "name": "worlds", "models": models, "tasks": tasks}
        study |= {"probes": {"p": probe}, "thresholds": _THRESHOLDS | thresholds}
        Path(name, "study.yaml").write_text(json.dumps(study))
        run = studyc.run(Path(name, "study.yaml"), out=name, device="cpu", report=False)
        return studyc.sql(run.folder, _VERDICTS).records()


def judge_in_turn(worlds, **options):
    """Each of an iterator's worlds with its verdicts, holding only a few at once."""
    while some := list(islice(worlds, _WORLDS_IN_A_STUDY)):
        yield from zip(some, judge(some, **options), strict=True)


def _save_model(folder, world):
    """Each row is a token. The block does nothing, so the head reads the row's activation."""
    import tokenizers
    import torch
    import transformers

    (count, width), answers = world.activations.shape, len(world.readout)
    words = [*(f"a{u}" for u in range(answers)), *(f"t{row}" for row in range(count)), "?"]
    numbers = {word: number for number, word in enumerate(words)}
    inner = tokenizers.Tokenizer(tokenizers.models.WordLevel(numbers, unk_token="?"))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    transformers.PreTrainedTokenizerFast(tokenizer_object=inner).save_pretrained(folder)

    # So large an epsilon makes the final norm a division by 1,000.
    sizes = {"intermediate_size": 2, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.MistralConfig(
        vocab_size=len(words), hidden_size=width, num_key_value_heads=1, head_dim=2, **sizes
    )
    config.rms_norm_eps, config.sliding_window = 1e6, None
    model = transformers.MistralForCausalLM(config).requires_grad_(False)
    [block] = model.model.layers
    for silent in (block.self_attn.o_proj, block.mlp.down_proj, model.lm_head):
        silent.weight.zero_()
    model.model.embed_tokens.weight[answers:-1] = torch.tensor(world.activations)
    model.lm_head.weight[:answers] = torch.tensor(1000 * world.readout)
    transformers.logging.disable_progress_bar()
    model.save_pretrained(folder)
