"""Trains with PyTorch Lightning for a few steps, each rank on data of its own, and says what came of it."""

import lightning
import torch


class Line(lightning.LightningModule):  # type: ignore[misc]  # The linter has no Lightning.
    def __init__(self) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def training_step(self, batch: torch.Tensor) -> torch.Tensor:
        return (self.layer(batch) - 3 * batch).square().mean()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.1)


model = Line()
trainer = lightning.Trainer(
    accelerator="cpu",
    strategy="ddp",
    num_nodes=2,
    devices=2,
    max_epochs=2,
    barebones=True,
    use_distributed_sampler=False,
)
trainer.fit(model, torch.utils.data.DataLoader(torch.rand(16, 1), batch_size=4))
print(f"rank {trainer.global_rank} of {trainer.world_size} has the weight {model.layer.weight.item()}")
