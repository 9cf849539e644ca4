import shutil
from pathlib import Path

import torch
import yaml

from lockstep.files import PathLike
from lockstep.hub.errors import InputError, require_packages
from lockstep.hub.job import PRETRAINED, Job, archived_weights, new_folder, require_new_folder
from lockstep.hub.models import Pretrained, loading
from lockstep.hub.tasks import TASKS
from lockstep.scaling import PREFIX
from lockstep.weights import OMITTED, load, locate, metadata_of, read_manifest


def save(
    run: PathLike,
    *,
    output: PathLike,
    merge: bool = False,
    which: str | None = None,
    job: PathLike | None = None,
    trust_remote_code: bool = False,
) -> None:
    """Writes a run's weights as a folder for from_pretrained, or for LoRA as a PEFT adapter.

    The arguments are the flags of `lockstep save`. It needs the job's folder, and no network. Raises InputError, and
    then writes nothing.
    """
    require_packages("transformers")
    require_new_folder(output)
    try:
        source = locate(run, which)
        metadata, weights = metadata_of(source), load(run, which)
    except (ValueError, FileNotFoundError) as error:
        raise InputError(str(error)) from None
    if "lockstep.job" not in metadata:
        raise InputError(f"the model of {str(run)!r} is not from `lockstep prepare`. Load it with lockstep.restore.")
    folder = Path(job) if job else job_folder_of(source)
    described = Job.read(folder)
    if described.id != metadata["lockstep.job"]:
        raise InputError(f"{str(run)!r} was trained on another job than {str(folder)!r}. Name its own with --job.")
    if merge and not described.has_lora:
        raise InputError("--merge has no effect, as this run has no adapters. Drop it.")

    if described.task == "image":  # The processor that is saved with the model scales its images.
        weights = {name: values for name, values in weights.items() if not name.startswith(PREFIX)}
    is_adapter = described.has_lora and not merge
    if is_adapter and described.has_own_base:
        raise InputError(
            "the job's model was not the one that its name loads, and an adapter has only the name. Pass --merge."
        )
    if is_adapter and OMITTED not in metadata:
        require_same_base(weights, folder)
    if merge and OMITTED in metadata:
        weights = dict(archived_weights(folder)) | weights
    model, ties = skeleton(folder / PRETRAINED, described, trust_remote_code)
    report = model.load_state_dict({name: wide(each) for name, each in weights.items()}, strict=False, assign=True)
    if report.unexpected_keys or (report.missing_keys and not is_adapter):
        raise InputError(
            f"the run's weights do not fit the model, as with {[*report.unexpected_keys, *report.missing_keys][0]!r}. "
            "Use the versions of Transformers and PEFT that prepared the job."
        )
    with new_folder(output) as partial, loading(str(folder)):
        # An adapter's configuration beside a whole model would make from_pretrained look for the adapter.
        shutil.copytree(folder / PRETRAINED, partial, dirs_exist_ok=True, ignore=shutil.ignore_patterns("adapter_*"))
        if is_adapter:
            model.save_pretrained(partial, save_embedding_layers=False)
        else:
            whole = model.merge_and_unload() if merge else model
            tie_equal_weights(whole, ties)
            whole.save_pretrained(partial, max_shard_size="2GB")
            # from_config has made up the settings that were just written.
            for file in (folder / PRETRAINED).glob("generation_config.json"):
                shutil.copy(file, partial)
    print(f"Wrote {'the adapter' if is_adapter else 'the model'} of {str(source)!r} to {str(output)!r}.")


def wide(values: torch.Tensor) -> torch.Tensor:
    """In bf16, most of what an adapter adds to a weight would be rounded away."""
    return values.float() if values.is_floating_point() else values


def tie_equal_weights(model: Pretrained, ties: list[list[str]]) -> None:
    """A configuration may tie weights that a model has apart, as Flan-T5's does."""
    for first, *others in ties if getattr(model.config, "tie_word_embeddings", False) else []:
        for name in others:
            if model.get_parameter(name).equal(model.get_parameter(first)):
                module, _, attribute = name.rpartition(".")
                setattr(model.get_submodule(module), attribute, model.get_parameter(first))


def job_folder_of(source: Path) -> Path:
    if source.is_dir():
        return Path(read_manifest(source)["settings"]["model"]).parent
    if not (source.parent / "config.yaml").exists():
        raise InputError(f"{str(source)!r} is in no run's folder, so its job is unknown. Name that with --job.")
    return Path(yaml.safe_load((source.parent / "config.yaml").read_text())["model"]).parent


def require_same_base(weights: dict[str, torch.Tensor], folder: Path) -> None:
    for name, values in archived_weights(folder):
        is_trained = "lora_" in name or ".modules_to_save." in name
        if not is_trained and not wide(values).equal(wide(weights[name])):
            raise InputError(
                f"the run's {name!r} is not the base model's, so its adapter would not work on that. Pass --merge."
            )


def skeleton(folder: Path, job: Job, trust_remote_code: bool) -> tuple[Pretrained, list[list[str]]]:
    """The model with no memory for its weights, and all the names that each weight has without adapters."""
    import transformers

    with loading(str(folder)), torch.device("meta"):
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=trust_remote_code)
        kind = getattr(transformers, f"AutoModelFor{TASKS[job.task].head}")
        model = kind.from_config(config, dtype=torch.float32, trust_remote_code=trust_remote_code)
        names: dict[int, list[str]] = {}
        for name, weight in model.named_parameters(remove_duplicate=False):
            names.setdefault(id(weight), []).append(name)
        if not job.has_lora:
            return model, list(names.values())
        require_packages("peft")
        import peft

        settings = peft.PeftConfig.from_pretrained(folder)
        model.name_or_path = model.config.name_or_path = settings.base_model_name_or_path
        return peft.get_peft_model(model, settings), list(names.values())
