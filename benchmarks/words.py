"""Real activations of words at the ends of short sentences, read with plain transformers."""

from functools import cache

import numpy as np

MODELS = {
    "gpt2": "openai-community/gpt2",
    "pythia-160m": "EleutherAI/pythia-160m",
    "SmolLM2-135M": "HuggingFaceTB/SmolLM2-135M",
}
_WORDS = {
    "months": """January February March April May June July August September October November
        December""",
    "weekdays": "Monday Tuesday Wednesday Thursday Friday Saturday Sunday",
    "number words": "one two three four five six seven eight nine ten eleven twelve",
    "years": " ".join(map(str, range(1990, 2002))),
    "nouns": """dog cat horse bear fish bird snake mouse wolf sheep bread cheese rice milk apple
        soup sugar wine coffee salt table chair door window floor roof kitchen garden bridge tower
        river mountain forest island desert ocean valley storm snow rain doctor teacher soldier
        farmer lawyer king nurse pilot judge artist hammer knife rope wheel engine camera clock lamp
        mirror bottle music poetry history science football chess dance cinema religion law anger
        hope fear love pride luck silence freedom truth danger iron gold glass paper cotton stone
        wood plastic oil smoke train ship truck plane bicycle road airport hotel school prison
        finger heart blood skin hair bone brain shoulder tooth eye shirt hat shoe ring coat money
        market tax debt contract""",
}
WORDS = {name: text.split() for name, text in _WORDS.items()}
OPENINGS = (
    "We talked about",
    "She was thinking of",
    "He wrote down",
    "The answer was",
    "They asked me about",
    "My favourite is",
    "It all began with",
    "Nobody remembered",
    "The next one is",
    "I had forgotten about",
    "The note just said",
    "Let us begin with",
)


@cache
def read_words(model):
    """For each list of words, (layers, words, sentences, width)."""
    import torch
    from transformers import AutoModel, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(MODELS[model])
    network = AutoModel.from_pretrained(MODELS[model], dtype=torch.float32)

    @torch.inference_mode()
    def read(word):
        sentences = [tokenizer.encode(f"{opening} {word}") for opening in OPENINGS]
        ids = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, sentences)), batch_first=True)
        # The first state is the embeddings, and the last has passed the final norm.
        states = torch.stack(network(ids, output_hidden_states=True).hidden_states[1:-1])
        return states[:, range(len(ids)), [len(each) - 1 for each in sentences]].numpy()

    return {name: np.stack(list(map(read, words)), axis=1) for name, words in WORDS.items()}
