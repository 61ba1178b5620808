"""The training round that a competent user writes, on top of the plain pipeline."""

import torch
import torch.nn.functional as F

from eval.speed.miner import loop_triplets
from eval.speed.pipeline_baselines import PlainPipeline


class PlainTrainer:
    """Where the recipe allows a cache, the frozen stages' output for `pool` is kept in the device's memory."""

    def __init__(self, ours, data, pool, config, settings, device):
        self.data, self.pool, self.config = data, pool.tolist(), config
        self.pipeline = PlainPipeline(ours, settings, device)
        self.name, self.network = self.pipeline.name, self.pipeline.network
        frozen = self.network.stages[: config.train.frozen].requires_grad_(False)
        trainable = [parameter for parameter in self.network.parameters() if parameter.requires_grad]
        self.optimiser = torch.optim.Adam(trainable, lr=config.train.head_rate / config.train.warmup, fused=True)
        self.cache = None
        if config.train.cache_gb:
            with self.pipeline.autocast():
                outputs = torch.cat([frozen(x) for x in self._inputs(self._pool_batches())])
            self.cache = dict(zip(self.pool, outputs.permute(0, 2, 3, 1), strict=True))

    def train_round(self, steps):
        """Describe and mine the pool, then take the given steps, so that every contender takes as many."""
        with torch.no_grad(), self.pipeline.autocast():
            descriptors = torch.cat([self._forward(x) for x in self._inputs(self._pool_batches())])
        loop_triplets((descriptors @ descriptors.T).cpu().numpy(), self.data.labels[self.pool], self.config.mining, 0)
        return self.learn(steps)

    def learn(self, steps):
        losses = []
        for x in self._inputs(steps):
            with self.pipeline.autocast():
                batch = self._forward(x)
            near, far = ((batch[0::3] - others).square().sum(dim=1) for others in (batch[1::3], batch[2::3]))
            loss = F.relu(near - far + self.config.loss.margin).mean()
            loss.backward()
            self.optimiser.step()
            self.optimiser.zero_grad()
            losses.append(loss.detach())
        return torch.stack(losses).tolist()

    def _pool_batches(self):
        size = self.pipeline.settings.batch
        return [self.pool[at : at + size] for at in range(0, len(self.pool), size)]

    def _inputs(self, batches):
        if self.cache:
            return (torch.stack([self.cache[photo] for photo in batch]).permute(0, 3, 1, 2) for batch in batches)
        return self.pipeline.inputs([[self.data.path(photo) for photo in batch] for batch in batches])

    def _forward(self, x):
        return self.network(x, self.config.train.frozen if self.cache else 0)
