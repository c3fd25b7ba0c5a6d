"""Lines that matter for their words: crashes, checkpoints, and facts about the set-up."""

from __future__ import annotations

import re
from typing import NamedTuple

from loss_doctor.model.log import EventKind, Fact


class Marker(NamedTuple):
    meaning: str  # an EventKind, or the name of a fact
    cues: tuple[str, ...]  # lower-case; one is in every such line, and is cheaper to look for than the pattern
    pattern: str

    def search(self, text: str, lowered: str) -> re.Match[str] | None:
        for cue in self.cues:
            if cue in lowered:
                return re.search(self.pattern, text)
        return None


# The shell reports these too when a job script ends them.
_SIDECAR = r"\S{0,200}(?:nvidia-smi|tensorboard|tail|watch|sleep|top|dcgm|gpustat|monitor|ssh)"

# The first match wins. A group named `code` holds digits that decide whether the line matches.
EVENTS = (
    Marker(EventKind.HANDLED, ("exception", "logging error", "warning", "error in atexit"),
           r"Exception ignored (?:in|on|while)|Exception in thread|--- Logging error ---|Error in atexit"
           r"|\bWARNING\b.{0,200}Traceback \(most"),
    Marker(EventKind.CLEANUP, (", line ",),
           r'resource_tracker\.py", line|, in (?:_run_finalizers|_run_exitfuncs|_exit_function|__del__)\b'),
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
           r"(?:[Kk]illed|Aborted|abort|Terminated|Bus error|Illegal instruction)(?:: \d+)?"
           rf"(?:\s*$|\s{{2,}}+(?!{_SIDECAR}))"),
    Marker(EventKind.FATAL, ("已杀死", "段错误", "已放弃", "強制終了", "processus arrêté", "getötet", "terminado"),
           r"(?:^|\d )(?:已杀死|段错误|已放弃|強制終了|Processus arrêté|Getötet|Terminado \(killed\))"),
    Marker(EventKind.FATAL, ("on signal", "bad termination", "mpi_abort", "term_", "evicted", "kernel", "notebook"),
           r"exited on signal \d|BAD TERMINATION OF|MPI_ABORT was invoked|\bTERM_(?:MEM|RUN|CPU)LIMIT|Reason: +Evicted"
           r"|[Kk]ernel (?:crashed|died|appears to have died)|notebook tried to allocate more memory"),
    Marker(EventKind.FATAL, ("memory access fault", "forrtl", "death signal", "shutdown signal", "llvm error"),
           r"Memory access fault by GPU|^forrtl: (?:error|severe)|SIG(?:HUP|TERM) death signal|^LLVM ERROR"
           r"|runner has received a shutdown signal"),
    Marker(EventKind.FATAL, ("stopping training", "abort", "exiting", "terminating"),
           r"(?i)\b(?:nan|inf)\b.{0,40}(?:stopping training|aborting|exiting|terminating)"),
    Marker(EventKind.FATAL, ("sig",),
           r"(?:[Ss]ignal \d* ?\(?|[Rr]eceived |died with <Signals\.)SIG(?:SEGV|KILL|ABRT|BUS|ILL|FPE)\b"),
    Marker(EventKind.FATAL, ("cuda error", "cudnn error", "cuda out of memory", ".cc:", ".h:", ".cpp:", ".cu:"),
           r"^\[(?:CUDA|CUDNN) ERROR\]|^CUDA error|^CUDA out of memory|^F\d{4} [\d:.]+ |\d: F \w[\w/.]+:\d+\]"),
    Marker(EventKind.EXCEPTION, ("error", "exception", "exit", "stopiteration"),
           r"(?:^|(?<=\]:)|(?<=\])|(?<=\d:)|(?<=\|)|(?<=\))|(?<=\dZ)) {0,3}(?:\w{1,40}\.){0,9}"
           r"(?:[A-Z]\w{0,60}(?:Error|Exception)|Exception|StopIteration)(?::\s|:?\s*$)"),
    Marker(EventKind.EXCEPTION, ("failed", "crashed", "error", "did not complete"),
           r"(?i)\b(?:training|experiment) (?:has )?(?:failed|crashed)\b|\berror (?:during|in|while) training"
           r"|Trials did not complete"),
    Marker(EventKind.LAUNCHER, ("code", "status", "make"),
           r"(?:exits with return code =|failed \(exitcode:|[Ee]xited with (?:exit )?(?:code|status)|# Ended \(code"
           r"|(?:finished|completed|failed|terminated) with exit code"
           r"|^make\S*: \*\*\* .{0,200} Error) (?P<code>-?\d+)"),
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
           r"(?i)^(?!.{0,200}(?:epoch|fold) ?\d+\W{1,3}training).{0,300}?(?:train_runtime|total training time"
           r"|epochs completed in|exits successfully|(?:\btraining (?:is |has )?(?:completed?|finished|done|ended)"
           r"|(?:finished|done|end of|completed) training)\b(?!.{0,12}(?:epoch|step|fold|batch)))"),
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
    Marker(Fact.FP16, ("fp16", "float16", "16-bit", "16bit"),
           rf"(?i)\bfp16{_IS_ON}|(?:precision|dtype)\W{{1,5}}(?:torch\.)?(?:fp16|float16)|amp fp16|mixed_float16"
           r"|--fp16\b|using 16bit|creating (?:torch\.float16|fp16)"),
    Marker(Fact.BF16, ("bf16", "bfloat16"),
           rf"(?i)\bbf16{_IS_ON}|(?:precision|dtype)[\W]{{1,30}}(?:torch\.)?(?:bf16|bfloat16)|--bf16\b"),
    Marker(Fact.T5, ("t5",),
           r"(?i)(?<![a-z0-9])(?:m|flan-|byt|long)?t5(?:config|for|-(?:small|base|large|x+l|v1|\d+b)|['\"])"),
    Marker(Fact.FLASH_ATTENTION, ("flash",),
           rf"(?i)(?:backend|implementation)\W{{1,5}}flash|using flash.?att|flash.?att\w*{_IS_ON}"),
    Marker(Fact.VOCABULARY, ("vocab",), r"(?i)\b(?:n_vocab|(?:padded_)?vocab[ _]size)\W{1,60}(\d{2,7})\b"),
    Marker(Fact.DEEPSPEED, ("deepspeed", "zero stage"), r"(?i)\[deepspeed\]|deepspeed info|zero stage|--deepspeed"),
    Marker(Fact.DIFFUSION, ("diffusion", "dreambooth", "avr_loss", "unet2d", "f5_tts", "musubi"),
           r"(?i)diffusion(?!det)|dreambooth|avr_loss|unet2d|f5_tts|musubi"),
    Marker(Fact.PREFERENCE, ("rewards/",), r"rewards/(?:chosen|margins)"),
    Marker(Fact.NO_GRADIENTS, ("requires_grad",), r"None of the inputs have requires_grad=True"),
    Marker(Fact.LABELS_MASKED, ("labels", "response key"),
           r"All labels in your dataset are -100|Could not find response key"),
    Marker(Fact.GTX_16, ("gtx 16",), r"GTX 16\d\d"),
    Marker(Fact.SEVERAL_GPUS, ("n_gpu", "world", "nccl"),
           r"(?i)(?:n_gpu|world[ _]size)\W{1,60}(?:[2-9]|[1-9]\d+)\b|nccl (?:info|version)"),
    Marker(Fact.DIED_EVALUATING, (", in ",),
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


def facts_in(text: str, line: int | None = None) -> dict[Fact, str]:
    lowered, facts = text.lower(), {}
    for marker in FACTS:
        if match := marker.search(text, lowered):
            value = next((group for group in match.groups() if group), "")
            facts[Fact(marker.meaning)] = value
    return facts
