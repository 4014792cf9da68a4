"""The closed loop: ask, try the proposal, tell the model what came of it, and keep a winner."""

from __future__ import annotations

import time
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from operator import attrgetter
from pathlib import Path

from sdtvm.errors import Error
from sdtvm.llm.client import Client, Message, NoReply, Reply, estimate_tokens
from sdtvm.llm.evaluation import Evaluation, Evaluator
from sdtvm.llm.ncu import ncu_figures
from sdtvm.llm.options import LLM
from sdtvm.llm.prompt import feedback, opening_prompt
from sdtvm.llm.proposal import BadReply, Proposal
from sdtvm.llm.transcript import Round, Transcript, Usage, read_replies
from sdtvm.measure.parts import Proposer
from sdtvm.measure.rpc.worker_pool import WorkerPool
from sdtvm.measure.sandbox.process import Failure
from sdtvm.plan import Plan, Settings, Tiling
from sdtvm.planning.history import History
from sdtvm.planning.stored import task_key
from sdtvm.planning.trials import Closing, Trial
from sdtvm.planning.work_folder import TRANSCRIPT, WINNERS, WorkFolder
from sdtvm.storage.cache import Folder, code_folder, write_atomically
from sdtvm.strategy import loader

# By which a proposal must beat the best so far. Within that it may be luck, and the library is better tested.
_GPU_MARGIN, _CPU_MARGIN = 0.03, 0.05
_LEAST_WON = 0.8  # of the turns, since noise alone can carry their median past the margin
_LEAST_REPLY_TOKENS = 500
_NCU_SECONDS = 60


class Conversation(Closing, Proposer):
    """With a model, about one task. With a work `folder` it is kept there, and taken up again from there."""

    def __init__(
        self, options: LLM, history: History, folder: WorkFolder | None, servers: WorkerPool | None
    ) -> None:
        self.patience, self._options, self._history = options.stall, options, history
        self._folder, self._servers = folder.path if folder else None, servers
        key = task_key(history.task)
        self._transcript = Transcript(key, self._folder and self._folder / TRANSCRIPT)
        self._replies = None if options.replay is None else read_replies(options.replay, key)
        self._client = Client(options.model or "", self._warn)
        self._evaluator: Evaluator | None = None
        self._warned: set[str] = set()
        self.has_had_turn = bool(self.rounds)

    @property
    def rounds(self) -> list[Round]:
        return self._transcript.rounds

    @property
    def messages(self) -> list[Message]:
        """The prompt, then each reply with its feedback: what the next request would hold."""
        return self._transcript.messages

    @property
    def usage(self) -> Usage:
        """The rounds, tokens and seconds so far. Tokens are the server's count, or else an estimate."""
        return self._transcript.usage

    @property
    def winner(self) -> Path | None:
        """The file of the session's best strategy, if a model wrote it."""
        if not (self._history.seconds and (best := self._history.best_trial).proposal):
            return None
        return next((folder / f"{best.plan.strategy}.py" for folder in self._winner_folders()), None)

    def propose(self, deadline: float) -> Trial | None:
        self.has_had_turn, started, options = True, time.monotonic(), self._options
        correct = (trial for trial in self._history.of_library().trials if trial.seconds)
        ranked = sorted(correct, key=attrgetter("seconds"))
        if not ranked or len(self.rounds) >= options.rounds or self.usage.seconds >= options.seconds:
            return None
        deadline = min(deadline, started + options.seconds - self.usage.seconds)
        try:
            evaluator = self._prepare(ranked, deadline)
            reply = self._ask(deadline)
            return self._evaluate(reply, evaluator, ranked, started, deadline) if reply else None
        except NoReply as fault:
            self._warn("server", f"{fault}; tuning goes on without the model")
        except (Failure, Error, OSError) as error:
            self._warn("sandbox", f"proposals cannot be tried here, so the model is not asked: {error}")
        return None

    def _prepare(self, ranked: list[Trial], deadline: float) -> Evaluator:
        """With the library's best as the baseline. A sandbox must work before any token is spent."""
        task, is_new = self._history.task, self._evaluator is None
        evaluator = self._evaluator = self._evaluator or Evaluator(task, self._options, self._servers)
        binaries = evaluator.set_baseline(ranked[0].plan)
        if is_new:
            profile = evaluator.profile()
            if not (self._transcript.prompt and self.rounds):
                has_gpu_here = task.target.is_gpu and self._servers is None
                seconds = min(_NCU_SECONDS, deadline - time.monotonic()) if has_gpu_here else 0
                ncu = ncu_figures(binaries, evaluator.files, seconds)
                prompt = opening_prompt(task, ranked, binaries, profile, ncu, self._options.notes)
                self._transcript.open_with(prompt)
        return evaluator

    def _ask(self, deadline: float) -> Reply | None:
        if self._replies is not None:
            return self._next_replayed(self._replies)
        messages, usage, options = self.messages, self.usage, self._options
        needed = estimate_tokens(*(message["content"] for message in messages))
        left = options.tokens - usage.prompt_tokens - usage.reply_tokens - needed
        if left >= min(_LEAST_REPLY_TOKENS, options.reply_tokens):
            return self._client.ask(messages, min(left, options.reply_tokens), deadline)
        if not self.rounds:
            self._warn("tokens", f"the model is not asked: the prompt alone takes about {needed:,} tokens")
        return None

    def _next_replayed(self, replies: Sequence[Reply]) -> Reply | None:
        """The first that is not among the rounds, which may have come from elsewhere."""
        used = Counter(round_.reply for round_ in self.rounds)
        for reply in replies:
            used[reply.text] -= 1
            if used[reply.text] < 0:
                return reply
        return None

    def _evaluate(
        self, reply: Reply, evaluator: Evaluator, ranked: list[Trial], started: float, deadline: float
    ) -> Trial:
        try:
            proposal: Proposal | None = (parsed := self._proposal_in(reply))
        except BadReply as flaw:
            self._warn(" ".join(str(flaw).split()[:2]), f"the model's reply {flaw}; it is told so")
            proposal, evaluation = None, Evaluation(error=f"reply: it {flaw}")
        else:
            evaluation = evaluator.evaluate(parsed, [trial.plan for trial in ranked], deadline)
        margin = _GPU_MARGIN if self._history.task.target.is_gpu else _CPU_MARGIN
        trial = self._trial(proposal, evaluation, ranked[0], margin)
        round_ = Round(
            reply=reply.text,
            feedback=feedback(evaluation, trial.is_accepted, margin),
            strategy=proposal.name if proposal else None,
            kind=proposal.kind if proposal else None,
            error=evaluation.error,
            speedup=None if evaluation.error else evaluation.timings[-1].speedup,
            is_accepted=trial.is_accepted,
            timings=list(map(asdict, evaluation.timings)),
            seconds=time.monotonic() - started,
            **{name: value for name, value in asdict(reply).items() if name != "text"},
        )
        self._transcript.add(round_)
        if proposal and trial.is_accepted:
            self._keep(proposal)
        return trial

    def _proposal_in(self, reply: Reply) -> Proposal:
        if reply.defect:
            raise BadReply(reply.defect)
        proposal = Proposal.parse(reply.text, reply.model)
        if any(trial.plan.strategy == proposal.name for trial in self._history.trials if trial.proposal):
            raise BadReply("repeats an earlier one")
        return proposal

    def _trial(
        self, proposal: Proposal | None, evaluation: Evaluation, baseline: Trial, margin: float
    ) -> Trial:
        """Its time is the baseline's in this session over the speedup, so that drift favours neither."""
        name = proposal.name if proposal else "no_proposal"
        digest = loader.StrategyFile("", proposal.file_text if proposal else "").digest
        if evaluation.error:
            placeholder = Plan(name, Settings(round=len(self.rounds) + 1), Tiling(1))
            return Trial(placeholder, error=evaluation.error, proposal=digest)
        final = evaluation.timings[-1]
        seconds = (baseline.seconds or 0) / final.speedup
        wins = final.won >= _LEAST_WON and seconds * (1 + margin) < (self._history.seconds or 0)
        return Trial(Plan.from_json(final.plan), seconds, code=final.code, proposal=digest, is_accepted=wins)

    def _keep(self, proposal: Proposal) -> None:
        """In the cache, which later builds trust, and in the work folder."""
        files = {".py": proposal.file_text.encode(), ".jsonl": self._transcript.to_bytes()}
        folders = self._winner_folders()
        path = Path(*(folder.resolve() for folder in folders[-1:]), f"{proposal.name}.py")
        loader.accept(proposal.name, loader.StrategyFile(str(path), proposal.file_text))
        for folder in folders:
            try:
                for suffix, content in files.items():
                    write_atomically(folder / f"{proposal.name}{suffix}", content)
            except OSError as error:
                self._warn(str(folder), f"cannot save the winning proposal in {folder} ({error.strerror})")

    def _winner_folders(self) -> list[Path]:
        return list(filter(None, (self._folder and self._folder / WINNERS, code_folder(Folder.ACCEPTED))))

    def _warn(self, kind: str, message: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            warnings.warn(message, stacklevel=2)

    def close(self) -> None:
        self._client.close()
        if self._evaluator is not None:
            self._evaluator.close()
        self._evaluator = None

    def __repr__(self) -> str:
        valid = sum(round_.error is None for round_ in self.rounds)
        usage, accepted = self.usage, sum(round_.is_accepted for round_ in self.rounds)
        return (
            f"<{usage.rounds} rounds with a model: {valid} valid, {accepted} accepted; "
            f"{usage.prompt_tokens:,} tokens sent and {usage.reply_tokens:,} received, {usage.seconds:.0f} s>"
        )
