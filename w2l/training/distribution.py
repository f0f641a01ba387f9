"""Choose a `tf.distribute` strategy, and know this process's part in it."""

import contextlib
import os
from collections.abc import Iterator

import tensorflow as tf

from w2l.errors import InputError
from w2l.parallel import cores


def make_strategy(name: str) -> tf.distribute.Strategy:
    if tf.config.list_physical_devices("GPU"):
        # TF32 keeps 11 bits of each factor, and resuming to the bit needs a fixed order of sums.
        tf.config.experimental.enable_tensor_float_32_execution(False)
        tf.config.experimental.enable_op_determinism()
    if name == "single":
        return tf.distribute.get_strategy()
    if name == "mirrored":
        devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
        if len(devices) == 1 and devices[0].device_type == "CPU":
            raise InputError(
                "train.strategy=mirrored found no GPU, and would use one CPU; install w2l's gpu "
                "extra and check the driver, or pass train.strategy=single"
            )
        return tf.distribute.MirroredStrategy([device.name for device in devices])
    if not os.environ.get("TF_CONFIG"):
        raise InputError("train.strategy=multi_worker needs the cluster in TF_CONFIG; set it")
    return tf.distribute.MultiWorkerMirroredStrategy()


def describe(strategy: tf.distribute.Strategy) -> str:
    gpus, replicas = tf.config.list_physical_devices("GPU"), strategy.num_replicas_in_sync
    if not gpus:
        cpu = f"{cores()} CPU core{'s' * (cores() > 1)}"
        return f"{cpu}, as {replicas} replicas" if replicas > 1 else cpu
    name = tf.config.experimental.get_device_details(gpus[0]).get("device_name", "GPU")
    return f"{replicas} x {name}"


def batch_workers(setting: int | None) -> int:
    """One thread keeps up with a CPU, which has no core to spare anyway."""
    if setting is not None:
        return setting
    return min(cores() - 1, 32) if tf.config.list_physical_devices("GPU") else 0


def is_chief(strategy: tf.distribute.Strategy) -> bool:
    return bool(strategy.extended.should_checkpoint)


def check_agreement(strategy: tf.distribute.Strategy, fingerprint: int) -> None:
    """Wait for every worker, and stop unless all hold the same number below 2**24."""
    if strategy.num_replicas_in_sync == 1:
        return
    own = tf.function(lambda: strategy.run(lambda: tf.constant([float(fingerprint)])))()
    if set(strategy.gather(own, axis=0).numpy()) != {fingerprint}:
        raise InputError(
            "the workers differ in their data, settings or latest checkpoint; "
            "run the same command on each, with run_dir on a file system that they share"
        )


@contextlib.contextmanager
def reporting_lost_workers(strategy: tf.distribute.Strategy) -> Iterator[None]:
    try:
        yield
    except (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError) as error:
        if not isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy):
            raise
        raise InputError(
            "another worker has stopped or cannot be reached; run the same command on every "
            "worker to resume from the last checkpoint"
        ) from error
