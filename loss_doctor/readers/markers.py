"""Lines that matter for their words: crashes, checkpoints, and facts about the set-up."""

from __future__ import annotations

import re
from typing import NamedTuple

from loss_doctor.model import EventKind, Fact, Quote


class Marker(NamedTuple):
    meaning: str  # an EventKind, or the name of a fact
    cues: tuple[str, ...]  # lower-case; one is in every such line, and is cheaper to look for than the pattern
    pattern: str

    def search(self, text: str, lowered: str) -> re.Match[str] | None:
        for cue in self.cues:
            if cue in lowered:
                return re.search(self.pattern, text)
        return None


# The first match wins. A group named `code` holds digits that decide whether the line matches.
EVENTS = (
    Marker(EventKind.HANDLED, ("exception", "logging error", "warning", "error in atexit"),
           r"Exception ignored (?:in|on|while)|Exception in thread|--- Logging error ---|Error in atexit"
           r"|\bWARNING\b.{0,200}Traceback \(most"),
    Marker(EventKind.TRACEBACK, ("traceback (most",), r"Traceback \(most recent call last\)"),
    Marker(EventKind.INTERRUPT, ("interrupt", "^c", "sigint"),
           r"(?<!except )\bKeyboardInterrupt\b|^\^C|\bSIGINT\b|[Ii]nterrupted by (?:the )?user|Keyboard interrupt"),
    Marker(EventKind.LAUNCHER, ("childfailed", "calledprocess", "processexited", "processraised", "signalexception"),
           r"(?:ChildFailedError|CalledProcessError|ProcessExitedException|ProcessRaisedException|SignalException):"),
    Marker(EventKind.FATAL, ("slurmstepd", "oom", "time limit", "pbs:"),
           r"slurmstepd.{0,20}error:.{0,200}(?:CANCELLED|[Mm]emory limit|oom.kill)|DUE TO TIME LIMIT|\bOOMKilled\b"
           r"|Out of memory: Kill|PBS: job killed"),
    Marker(EventKind.FATAL, ("watchdog", "terminate called", "ggml_assert", "segmentation", "dumped", "fatal python"),
           r"Watchdog caught collective operation timeout|terminate called (?:after|without)|GGML_ASSERT[:(]"
           r"|Segmentation fault|\(core dumped\)|Fatal Python error|watchdog got stuck"),
    Marker(EventKind.FATAL, ("killed", "abort", "terminated", "bus error", "illegal instr"),
           r"(?:^|: line \d+: +\d+ |^zsh: |\]\+? +|(?<=s\])|(?<=it\]))"
           r"(?:[Kk]illed|Aborted|abort|Terminated|Bus error|Illegal instruction)(?:: \d+)?(?:\s*$|\s{2,})"),
    Marker(EventKind.FATAL, ("sig",),
           r"(?:[Ss]ignal \d* ?\(?|[Rr]eceived |died with <Signals\.)SIG(?:SEGV|KILL|ABRT|BUS|ILL|FPE)\b"),
    Marker(EventKind.FATAL, ("cuda error", "cudnn error", "check failed", "cuda out of memory"),
           r"^\[(?:CUDA|CUDNN) ERROR\]|^CUDA error|^F\d{4} .{0,200}Check failed|^CUDA out of memory"),
    Marker(EventKind.EXCEPTION, ("error", "exception", "exit", "stopiteration"),
           r"(?:^|(?<=\]:)|(?<=\])|(?<=\d:)|(?<=\|)|(?<=\))|(?<=\dZ)) {0,3}(?:\w{1,40}\.){0,9}"
           r"(?:[A-Z]\w{0,60}(?:Error|Exception)|Exception|StopIteration)(?::\s|:?\s*$)"),
    Marker(EventKind.LAUNCHER, ("code", "status"),
           r"(?:exits with return code =|failed \(exitcode:|[Ee]xited with (?:exit )?(?:code|status)|# Ended \(code"
           r"|(?:finished|completed) with exit code|failed with exit code) (?P<code>-?\d+)"),
    Marker(EventKind.LAUNCHER, ("sigterm", "killing subprocess"),
           r"closing signal SIGTERM|[Rr]eceived SIGTERM|Killing subprocess \d"),
    Marker(EventKind.RESUME, ("resum", "continuing training", "loaded checkpoint", "restor", "loading the checkpoint"),
           r"(?i)\bresum(?:ing|ed|e) (?:training |run )?(?:from|at)\b(?!.{0,20}(?:none|false|null|scratch))"
           r"|continuing training from|(?<!no )loaded checkpoint.{0,200}(?:iteration|epoch|step|updates)"
           r"|restored all states|finished loading the checkpoint"),
    Marker(EventKind.CHECKPOINT, ("sav",),
           r"(?i)\bsav(?:ing|ed)\b.{0,40}?(?:checkpoint|ckpt|model|weights|state|snapshot)|save_checkpoint_file"
           r"|\b(?:checkpoint|model|weights) (?:\S{1,200} )?saved"),
    Marker(EventKind.FINISH, ("train_runtime", "training", "epochs completed", "exits successfully"),
           r"(?i)train_runtime|(?<!\d )\btraining (?:is |has )?(?:completed?|finished|done"
           r"|ended)\b(?!.{0,12}(?:epoch|step|fold|batch))|total training time"
           r"|(?:finished|done|end of|completed) training\b(?!.{0,12}(?:epoch|step|fold|batch))"
           r"|epochs completed in|exits successfully"),
    Marker(EventKind.SETUP, ("train", "loading", "optimi", "backend", "world", "tokeniz", "param", "gpu available"),
           r"(?i)\*\*\* running training|\b(?:start(?:ing)?|begin(?:ning)?) (?:the )?train(?:ing|er)\b"
           r"|^training ?\.\.\."
           r"|trainable param|\bloading (?:the )?(?:dataset|checkpoint shards|weights file|pretrained model)"
           r"|total optimization steps|(?:precision|fp16|amp) backend|running tokenizer|tokenize training data"
           r"|distributed training:|number of parameters|world[ _]size\W{1,4}\d|gpu available:"),
)  # fmt: skip

_FACT_CONTEXT = 30  # characters quoted on either side
_IS_ON = r"""\W{0,3}[ .:=]{1,60}(?:\{?\W{0,3}enabled\W{1,4})?[Tt]rue"""

# A fact's value is its first group that matched, if any.
FACTS = (
    Marker("fp16", ("fp16", "float16", "16-bit", "16bit"),
           rf"(?i)\bfp16{_IS_ON}|(?:precision|dtype)\W{{1,5}}(?:torch\.)?(?:fp16|float16)|amp fp16|mixed_float16"
           r"|--fp16\b|using 16bit|creating (?:torch\.float16|fp16)"),
    Marker("bf16", ("bf16", "bfloat16"),
           rf"(?i)\bbf16{_IS_ON}|(?:precision|dtype)[\W]{{1,30}}(?:torch\.)?(?:bf16|bfloat16)|--bf16\b"),
    Marker("t5", ("t5",),
           r"(?i)(?<![a-z0-9])(?:m|flan-|byt|long)?t5(?:config|for|-(?:small|base|large|x+l|v1|\d+b)|['\"])"),
    Marker("flash attention", ("flash",),
           rf"(?i)(?:backend|implementation)\W{{1,5}}flash|using flash.?att|flash.?att\w*{_IS_ON}"),
    Marker("vocabulary", ("vocab",), r"(?i)\b(?:n_vocab|(?:padded_)?vocab[ _]size)\W{1,60}(\d{2,7})\b"),
    Marker("deepspeed", ("deepspeed", "zero stage"), r"(?i)\[deepspeed\]|deepspeed info|zero stage|--deepspeed"),
    Marker("diffusion", ("diffusion", "dreambooth", "avr_loss", "unet2d", "f5_tts", "musubi"),
           r"(?i)diffusion(?!det)|dreambooth|avr_loss|unet2d|f5_tts|musubi"),
    Marker("preference", ("rewards/",), r"rewards/(?:chosen|margins)"),
    Marker("no gradients", ("requires_grad",), r"None of the inputs have requires_grad=True"),
    Marker("labels masked", ("labels", "response key"),
           r"All labels in your dataset are -100|Could not find response key"),
    Marker("gtx 16", ("gtx 16",), r"GTX 16\d\d"),
    Marker("several gpus", ("n_gpu", "world", "nccl"),
           r"(?i)(?:n_gpu|world[ _]size)\W{1,60}(?:[2-9]|[1-9]\d+)\b|nccl (?:info|version)"),
    Marker("died evaluating", (", in ",),
           r'File ".{1,300}", line \d+, in _?(?:evaluat|validat|eval_|prediction_step|test)'),
)  # fmt: skip


def find_event(text: str, lowered: str) -> tuple[EventKind | None, tuple[int, int] | None]:
    """The kind of event on a line, and the span of any digits that the answer hangs on."""
    for marker in EVENTS:
        if match := marker.search(text, lowered):
            if "code" not in match.groupdict():
                return EventKind(marker.meaning), None
            return exit_kind(int(match["code"][:9])), match.span("code")
    return None, None


def exit_kind(status: int) -> EventKind:
    """What an exit status says. Shells give 130 for Ctrl-C, and Python's subprocess -2."""
    return EventKind.FINISH if status == 0 else EventKind.INTERRUPT if status in (130, -2) else EventKind.LAUNCHER


def facts_in(text: str, line: int | None = None) -> dict[str, Fact]:
    lowered, facts = text.lower(), {}
    for marker in FACTS:
        if match := marker.search(text, lowered):
            before = text[max(0, match.start() - _FACT_CONTEXT) : match.start()].rpartition("\n")[2]
            excerpt = before + text[match.start() : match.end() + _FACT_CONTEXT].partition("\n")[0]
            value = next((group for group in match.groups() if group), "")
            facts[marker.meaning] = Fact(value, Quote(excerpt.replace("\0", "").strip(), line))
    return facts
