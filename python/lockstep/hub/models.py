"""Loads a model, its configuration and its tokenizer, and adds LoRA."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from lockstep.hub.errors import InputError, first_line, listed, require_packages
from lockstep.hub.tasks import Chat, Tag, Task

#: Transformers and PEFT have no types that a checker could use.
Pretrained = Any


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Transformers' own reports and errors are for those who call it in Python."""
    from transformers import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if "trust_remote_code" in str(error):
            raise InputError(f"{name!r} comes with code of its own. To run that, pass --trust-remote-code.") from None
        raise InputError(
            f"{name!r} cannot be loaded: {first_line(error)}. Check the name and --task. Without access to the hub, "
            "name a folder that save_pretrained has written."
        ) from error
    finally:
        logging.set_verbosity(verbosity)


@dataclass(frozen=True)
class Source:
    """A name on the hub, a folder, or a model that is loaded."""

    model: Pretrained
    trust_remote_code: bool

    @property
    def is_loaded(self) -> bool:
        return isinstance(self.model, torch.nn.Module)

    @property
    def name(self) -> str:
        name = str(self.model.config.name_or_path if self.is_loaded else self.model)
        return str(Path(name).resolve()) if name and Path(name).is_dir() else name

    def load(self, kind: str, **settings: Any) -> Pretrained:  # noqa: ANN401
        import transformers

        with loading(self.name):
            loader = getattr(transformers, f"Auto{kind}")
            return loader.from_pretrained(self.name, trust_remote_code=self.trust_remote_code, **settings)

    def config(self) -> Pretrained:
        if not self.is_loaded and (Path(self.name) / "adapter_config.json").exists():
            raise InputError(f"{self.name!r} is an adapter. Name its base model, and give it to train's --init-from.")
        return self.model.config if self.is_loaded else self.load("Config")

    def refuse_unfit_model(self, task: type[Task]) -> None:
        if not self.is_loaded:
            return
        model = self.model
        if hasattr(model, "peft_config") and (
            not hasattr(model, "get_base_model") or list(model.peft_config) != ["default"]
        ):
            raise InputError("the model must have one adapter, named 'default'. Add it with peft.get_peft_model.")
        base = model.get_base_model() if hasattr(model, "peft_config") else model
        if base.base_model is base and base.get_output_embeddings() is None:
            raise InputError(f"the model has no head. Load it with AutoModelFor{task.head}.")
        if not any(each.requires_grad for each in model.parameters()):
            raise InputError("all of the model is frozen. Load an adapter with is_trainable=True.")

    def has_own_base(self, task: Task, adapted: Pretrained) -> bool:
        """Whether a loaded model's frozen weights are not those that its name loads."""
        if not self.is_loaded:
            return False
        try:
            named = self.load(f"ModelFor{task.head}", ignore_mismatched_sizes=True).state_dict() if self.name else {}
        except InputError:
            return True
        frozen = {
            name.replace(".base_layer.", "."): each
            for name, each in adapted.get_base_model().named_parameters()
            if not each.requires_grad and ".original_module." not in name
        }
        return any(
            name not in named or not named[name].float().equal(each.float().cpu()) for name, each in frozen.items()
        )

    def tokenizer(self, task: type[Task], given: Pretrained) -> Pretrained:
        tokenizer = self.own_tokenizer() if given is None else copy.deepcopy(given)
        if task in (Tag, Chat) and not tokenizer.is_fast:
            raise InputError("this --task needs a tokenizer that knows where its tokens are. Use a fast one.")
        # Byte-level tokenizers mark the start of a word by the space before it.
        if task is Tag and hasattr(tokenizer.backend_tokenizer.pre_tokenizer, "add_prefix_space"):
            tokenizer.backend_tokenizer.pre_tokenizer.add_prefix_space = tokenizer.add_prefix_space = True
            tokenizer.init_kwargs["add_prefix_space"] = True
        return tokenizer

    def own_tokenizer(self) -> Pretrained:
        if not self.name:
            raise InputError("the model was not loaded by a name, so its tokenizer is unknown. Pass tokenizer=...")
        tokenizer = self.load("Tokenizer")
        if len(tokenizer) <= len(tokenizer.added_tokens_decoder):
            raise InputError(f"{self.name!r} has no tokenizer. Save one there with save_pretrained.")
        return tokenizer

    def with_head(self, task: Task, keep_type: bool, **settings: object) -> tuple[Pretrained, list[str]]:
        """The model for the task, and the names of the weights that it did not come with."""
        classes = {"id2label": dict(enumerate(task.classes)), "label2id": task.classes} if task.has_classes else {}
        if self.is_loaded:
            if classes and self.model.config.num_labels != len(task.classes):
                raise InputError(
                    f"the model has {self.model.config.num_labels} outputs, and the data has the classes "
                    f"{listed(task.classes)}. Load it with num_labels={len(task.classes)}."
                )
            model, new = copy.deepcopy(self.model), []
            model.config.update(classes)
        else:
            model, report = self.load(
                f"ModelFor{task.head}",
                **classes,
                **({"num_labels": len(task.classes)} if classes else {}),  # timm's models heed only this.
                **settings,
                dtype="auto" if keep_type else torch.float32,
                ignore_mismatched_sizes=True,
                output_loading_info=True,
            )
            new = sorted({*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])})
        if task.train_task == "classify":
            model.config.problem_type = "single_label_classification"
        # A decoder finds the end of each text by this id.
        if task.has_classes and task.tokenizer is not None and getattr(model.config, "pad_token_id", None) is None:
            model.config.pad_token_id = pad_token_of(task.tokenizer)
        return model.train(), new


def pad_token_of(tokenizer: Pretrained) -> int:
    return next(each for each in (tokenizer.pad_token_id, tokenizer.eos_token_id, 0) if each is not None)


def refuse_sight_of_the_future(model: Pretrained, ids: torch.Tensor) -> None:
    """Transformers also loads an encoder such as BERT as a language model, which then reads its own labels."""
    tokens = model.get_input_embeddings()(ids).detach().requires_grad_()
    (gradient,) = torch.autograd.grad(model(inputs_embeds=tokens).logits[:, 0].square().sum(), tokens)
    if gradient[:, 1:].any():
        raise InputError("the model sees the tokens that it is to predict, as an encoder does. Use a language model.")


def is_linear(module: torch.nn.Module) -> bool:
    return isinstance(module, torch.nn.Linear) or type(module).__name__ == "Conv1D"


def modules_of_new(model: Pretrained, new_weights: list[str]) -> list[str]:
    """PEFT wraps a head whole, and cannot load one whose layers are wrapped as well."""
    in_body = f"{model.base_model_prefix}."
    return sorted(
        {name.rpartition(".")[0] if name.startswith(in_body) else name.partition(".")[0] for name in new_weights}
    )


def with_lora(
    model: Pretrained, task: Task, new_weights: list[str], rank: int, alpha: float, targets: Sequence[str] | None
) -> Pretrained:
    """Modules that the model did not come with are trained whole, since nobody could load them otherwise."""
    require_packages("peft")
    import peft.helpers

    new_modules = modules_of_new(model, new_weights)
    body = set(model.base_model.modules()) - {model.get_output_embeddings()}
    layers = [name for name, each in model.named_modules() if is_linear(each) and each in body]
    layers = [name for name in layers if name not in new_modules]
    kinds = sorted({name.rpartition(".")[2] for name in layers})
    if targets is None:
        targets = peft.utils.TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING.get(model.config.model_type, layers)
    elif list(targets) == ["all-linear"]:
        targets = layers
    for target in targets:
        if not any(f".{name}".endswith(f".{target}") for name, _ in model.named_modules()):
            raise InputError(f"--lora-targets: the model has no module {target!r}. Choose from {listed(kinds)}.")
    settings = peft.LoraConfig(
        task_type=task.peft_task,
        r=rank,
        lora_alpha=int(alpha) if float(alpha).is_integer() else alpha,
        target_modules=list(targets),
        modules_to_save=new_modules or None,
        fan_in_fan_out=any(type(each).__name__ == "Conv1D" for each in body),
    )
    try:
        adapted = peft.get_peft_model(model, settings)
    except ValueError as error:
        raise InputError(f"--lora-targets: {first_line(error)[:120]}. Choose from {listed(kinds)}.") from None
    if task.peft_task is None:  # Its forward takes *args and **kwargs, by which export cannot name the inputs.
        peft.helpers.update_forward_signature(adapted)
    return adapted
