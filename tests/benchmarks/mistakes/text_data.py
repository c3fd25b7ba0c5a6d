"""The data of an SFT or DPO run, with the mistakes that are made in preparing it."""

import random
from functools import partial

# In these runs a row's position matters, so the trainer must not shuffle.
READ_IN_ORDER = ("data-not-shuffled", "hard-batch")


def prepare(run, language):
    rng = random.Random(run.seed)
    draw = partial(language.instructions, unlike=run.unlike_sources) if run.task == "sft" else language.preferences
    train, held_out = draw(run.examples, rng), draw(96, rng)
    if run.mistake != "data-not-shuffled":
        rng.shuffle(train)
    if run.group_by_length:
        # Grouped by the answer alone, a stretch of short batches would teach the model to stop early.
        for row in train + held_out:
            context = " ".join(language.sentence(language.general, rng.randint(1, 50), rng))
            row["prompt"] = f"{context} {row['prompt']}"
    touched = train[: int(run.size * len(train))]
    match run.mistake:
        case "pairs-swapped":
            for row in touched:
                row["chosen"], row["rejected"] = row["rejected"], row["chosen"]
        case "pairs-identical":
            for row in train + held_out:
                row["rejected"] = row["chosen"]
        case "hard-batch":
            start = int(rng.uniform(0.4, 0.8) * len(train)) // run.batch * run.batch
            for row in train[start : start + int(run.size * run.batch)]:
                row["completion"] = " " + " ".join(rng.choices(language.words, k=30))
        case "eval-data-mismatch":
            # As if another tokenizer had given some of the words other ids.
            moved = rng.sample(language.words, int(run.size * len(language.words)))
            other = dict(zip(moved, moved[1:] + moved[:1], strict=True))
            for row in held_out:
                row["completion"] = "".join(f" {other.get(word, word)}" for word in row["completion"].split())
    return train, held_out


def mislabel(run, collate):
    """Wrap an SFT collator so that it makes the run's mistake in the labels."""

    def collate_wrongly(rows):
        batch = collate(rows)
        labels = batch["labels"]
        match run.mistake:
            case "labels-masked":
                labels.fill_(-100)
            case "labels-wrong":  # shifted here, and again by the model
                batch["labels"] = labels.roll(-1, dims=1)
            case "label-leak":  # the model's shift is undone, so each target is its own input
                batch["labels"] = labels.roll(1, dims=1)
        return batch

    return collate_wrongly
