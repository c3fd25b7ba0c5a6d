"""A made-up language, its tokenizer, and a base model pre-trained on it."""

import random
from functools import cache

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

SOURCES = 4
PROMPT_TOKENS = 5
SUCCESSOR_WEIGHTS = [1 / rank**1.3 for rank in range(1, 8)]
MARKERS = ["<pad>", "<eos>", "<unk>", "User:", "Assistant:"]


class Language:
    """Markov chains over words: a general one, and a dialect of it for each fine-tuning source."""

    def __init__(self, world: int):
        rng = random.Random(world)
        self.words = [f"w{index}" for index in range(rng.randrange(150, 260))]
        self.general = self._redraw({}, 1.0, rng)
        domain = self._redraw(self.general, rng.uniform(0.25, 0.4), rng)
        self.dialects = [self._redraw(domain, 0.12, rng) for _ in range(SOURCES)]
        self.appeal = {word: rng.choice([-1, 0, 0, 1]) for word in self.words}
        self.unlike_dialects = [self._redraw(domain, 0.6, rng) for _ in range(SOURCES)]
        vocabulary = {word: index for index, word in enumerate(MARKERS + self.words)}
        backend = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
        backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        self.tokenizer = PreTrainedTokenizerFast(
            tokenizer_object=backend, pad_token="<pad>", eos_token="<eos>", unk_token="<unk>"
        )

    def _redraw(self, chain, share, rng):
        return {
            word: rng.sample(self.words, len(SUCCESSOR_WEIGHTS)) if rng.random() < share else chain[word]
            for word in self.words
        }

    def sentence(self, chain, length, rng):
        words = [rng.choice(self.words)]
        while len(words) < length:
            words += rng.choices(chain[words[-1]], SUCCESSOR_WEIGHTS)
        return words

    def exchange(self, chain, rng):
        prompt = ["User:", *self.sentence(chain, PROMPT_TOKENS - 2, rng), "Assistant:"]
        answer = self.sentence(chain, rng.randint(6, 22), rng)
        return {"prompt": " ".join(prompt), "completion": " " + " ".join(answer)}

    def instructions(self, count, rng, unlike=False):
        """Prompts and completions, one source after another."""
        dialects = self.unlike_dialects if unlike else self.dialects
        return [self.exchange(dialects[index * SOURCES // count], rng) for index in range(count)]

    def preferences(self, count, rng):
        """The best and the worst of four answers, as a noisy judge ranks them."""
        pairs = []
        for _ in range(count):
            drafts = [self.exchange(self.general, rng) for _ in range(4)]
            drafts.sort(key=lambda draft: sum(map(self.appeal.get, draft["completion"].split())) + rng.gauss(0, 1))
            worst, best = drafts[0], drafts[-1]
            pairs.append({"prompt": best["prompt"], "chosen": best["completion"], "rejected": worst["completion"]})
        return pairs

    def encode(self, exchanges):
        texts = [row["prompt"] + row["completion"] + " <eos>" for row in exchanges]
        batch = self.tokenizer(texts, padding=True, return_tensors="pt", return_token_type_ids=False)
        return {**batch, "labels": batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)}


@cache
def pretrain(world: int, width: int, depth: int):
    language, rng = Language(world), random.Random(world)
    torch.manual_seed(world)
    config = LlamaConfig(
        vocab_size=len(language.tokenizer),
        hidden_size=width,
        intermediate_size=2 * width,
        num_hidden_layers=depth,
        num_attention_heads=2,
        pad_token_id=0,
        eos_token_id=1,
        bos_token_id=None,
    )
    model = LlamaForCausalLM(config)
    optimizer = torch.optim.AdamW(model.parameters(), 4e-3)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.1, 400)
    for _ in range(400):
        model(**language.encode([language.exchange(language.general, rng) for _ in range(24)])).loss.backward()
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    return language, model
