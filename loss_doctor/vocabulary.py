"""What the names that people give their numbers mean."""

import re
from functools import lru_cache

from loss_doctor.model.log import BAR, COUNTED_STEPS, COUNTER, LEADING_NUMBER, RECORD_STEP, Role


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


EVAL_WORDS = word_set("val valid validation validate validating vali eval evaluation evaluate evaluating test "
                      "testing dev heldout holdout")  # fmt: skip
TRAIN_WORDS = word_set("train training trn tr")
# Beside "loss", these make a setting or a statistic of it.
_NOT_A_LOSS = word_set(
    "scale scaler scaling weight weights coef coeff coefficient factor lambda type fn func function threshold best "
    "min minimum lowest std var variance time ratio count num target patience alpha beta gamma delta diff tolerance "
    "use improved improvement decreased increased previous prev last final initial grad gradient change multiplier "
    "interval freq window mask temperature eps reduction"
)
# Stand-ins, used only when nothing is called a loss.
_LOSS_LIKE = word_set("xent nll ce bce mse rmse crossentropy objective cost elbo ppl perplexity")
_AVERAGE_WORDS = word_set("avg average averaged mean avr running smooth smoothed ema moving epoch epochs")
# These leave "loss" meaning the whole loss, not one term of it.
_WHOLE_LOSS_WORDS = _AVERAGE_WORDS | TRAIN_WORDS | EVAL_WORDS | word_set(
    "loss total tot all overall sum combined step iter iteration batch minibatch mini per current cur curr lm reduced "
    "global local metrics metric scalar scalars data the"
)  # fmt: skip
_STEP_WORDS = word_set("step steps iter iters iteration iterations itr it update updates")
_BATCH_WORDS = word_set("batch batches minibatch")
_COUNTER_QUALIFIERS = (
    TRAIN_WORDS | EVAL_WORDS | word_set("global current cur trainer idx index id no number completed mini")
)
_TIME_NAMES = ("timestamp", "wall time", "walltime", "time", "datetime", "runtime", "elapsed time", "elapsed")
_ADVERSARIAL_WORDS = word_set("g d gen generator disc discriminator dis adv adversarial gan")
_POLICY_WORDS = word_set("policy actor act critic cri pg value vf ppo grpo td q qf")
_PREFERENCE_WORDS = word_set("chosen rejected margins margin accuracies")
TRANSLATIONS = {
    foreign: english
    for english, spellings in {
        "loss": "损失 損失 손실 pérdida perdida perte verlust perda perdita потери",
        "epoch": "轮 エポック 에폭 époque epoque época epoca epoche эпоха",
        "step": "次数 迭代 iteración itération iteração schritt étape шаг",
        "train": "训练",
        "val": "验证 测试 validación validação",
        "lr": "学习率",
    }.items()
    for foreign in spellings.split()
}

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_ABBREVIATED_LOSS = re.compile(r"l_[a-z]\w+|[DG]_(?:[AB]|GAN\w*|L1|real|fake)|err[DG]")  # BasicSR, CycleGAN, DCGAN
_GLUED_LOSS = re.compile(r"(?<!\bco)(?<!\bb)loss(?:es)?(?!less|y|ar)")


@lru_cache(maxsize=1 << 16)
def words_of(name: str) -> tuple[str, ...]:
    if not name.isascii():
        for foreign in (word for word in TRANSLATIONS if not word.isascii() and word in name.lower()):
            name = name.lower().replace(foreign, f" {TRANSLATIONS[foreign]} ")
    spaced = " ".join(_WORD.findall(name)).lower().replace("cross entropy", "crossentropy")
    return tuple(TRANSLATIONS.get(word, word) for word in _GLUED_LOSS.sub(" loss ", spaced).split())


@lru_cache(maxsize=1 << 16)
def role_of(name: str) -> Role:
    ordered = words_of(name)
    words = set(ordered)
    if "loss" in words and words & {"scale", "scaler"} and not words & {"initial", "min", "window", "init"}:
        return Role.OTHER if ordered[-1] == "loss" else Role.LOSS_SCALE
    if _is_loss(words) or _ABBREVIATED_LOSS.fullmatch(name):
        return Role.EVAL_LOSS if words & EVAL_WORDS or name.lower() in ("vloss", "va_loss", "te_loss") else Role.LOSS
    if _is_grad_norm(words):
        return Role.GRAD_NORM
    if _is_rate(words):
        return Role.RATE
    if words & {"grad", "amp"} and "scale" in words:
        return Role.LOSS_SCALE
    if words & {"reward", "rewards"} and not words & _PREFERENCE_WORDS:
        return Role.REWARD
    if " ".join(ordered) in _TIME_NAMES:
        return Role.TIME
    return _counter_role(name, words)


def _is_loss(words: set[str]) -> bool:
    if "loss" in words:
        return not words & _NOT_A_LOSS
    return bool(words & _LOSS_LIKE) and words <= _LOSS_LIKE | _WHOLE_LOSS_WORDS - {"batch", "data", "step", "epoch"}


def _is_grad_norm(words: set[str]) -> bool:
    named = words & {"gnorm", "gradnorm"} or ("norm" in words and words & {"grad", "grads", "gradient", "g"})
    return bool(named or words == {"norm"}) and not words & {"max", "clip", "threshold", "type"}


def _is_rate(words: set[str]) -> bool:
    named = words & {"lr", "lrm", "learningrate"} or {"learning", "rate"} <= words
    return bool(named) and not words & {"min", "max", "decay", "warmup", "end", "steps", "iters", "gamma", "factor"}


def _counter_role(name: str, words: set[str]) -> Role:
    bare = words - _COUNTER_QUALIFIERS
    if bare in ({"epoch"}, {"ep"}, {"epochs"}):
        return Role.EPOCH
    if name.lower() in ("num_updates", "global_step/max_steps", "total_timesteps", "n_iter", "iter_num"):
        return Role.STEP
    if bare and bare <= _STEP_WORDS | _BATCH_WORDS and not (words & EVAL_WORDS and "steps" in words):
        return Role.STEP
    return Role.RANK if bare == {"rank"} else Role.OTHER


def step_priority(name: str) -> int:
    """Which counter to believe when a reading has several: higher is nearer to the optimizer's own count."""
    words = set(words_of(name))
    if name == RECORD_STEP or "global" in words or name == "num_updates":
        return 5
    if name in (LEADING_NUMBER, COUNTED_STEPS):
        return 0
    if name in (BAR, COUNTER, "_step"):
        return 1
    return 2 if words & _BATCH_WORDS else 3


def counts_batches(name: str) -> bool:
    """Whether this counter is expected to start again each epoch."""
    return name in (BAR, COUNTER) or bool(set(words_of(name)) & _BATCH_WORDS)


def time_priority(name: str) -> int:
    joined = " ".join(words_of(name))
    return -_TIME_NAMES.index(joined) if joined in _TIME_NAMES and not name.startswith("(") else 1


def is_stand_in(name: str) -> bool:
    words = set(words_of(name))
    return "loss" not in words and bool(words & _LOSS_LIKE or _ABBREVIATED_LOSS.fullmatch(name))


def is_perplexity(name: str) -> bool:
    return bool({"ppl", "perplexity"} & set(words_of(name)))


def is_whole_loss(name: str) -> bool:
    """True of `train/total_loss`, false of `loss_bbox`."""
    words = set(words_of(name.rpartition("/")[2])) or {"?"}
    return words <= _WHOLE_LOSS_WORDS | _LOSS_LIKE - {"ce", "bce", "mse", "nll", "rmse"} or "total" in words


def is_average(name: str) -> bool:
    return bool(set(words_of(name)) & _AVERAGE_WORDS)


def is_adversarial(name: str) -> bool:
    return bool(set(words_of(name)) & _ADVERSARIAL_WORDS)


def is_policy(name: str) -> bool:
    return bool(set(words_of(name)) & _POLICY_WORDS) and not name.lower().endswith("value")
