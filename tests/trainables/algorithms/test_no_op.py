import pytest
import torch
from composer import Trainer
from composer.core import Precision
from composer.models import ComposerClassifier
from tiny import Colours
from torch.utils.data import DataLoader

from thawtune import NoOpModel


def test_the_no_op_model_trains_under_a_loss_scaler():
    model = ComposerClassifier(Colours(3), 3)
    trainer = Trainer(
        model=model,
        optimizers=torch.optim.SGD(model.parameters()),
        train_dataloader=DataLoader([(torch.ones(3, 4, 4), 0)] * 4, 2),
        algorithms=[NoOpModel()],
        device="cpu",
        progress_bar=False,
    )
    # As on a GPU, where that is Composer's default.
    trainer.state.precision, trainer.state.scaler = Precision.AMP_FP16, torch.GradScaler("cpu")
    trainer.fit(duration="1ep")
    trainer.close()
    assert trainer.state.total_loss_dict["loss/train/total"] == pytest.approx(1.0986, abs=1e-3)  # ln 3
