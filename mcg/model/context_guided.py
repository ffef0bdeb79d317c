"""Context-guided downsampling."""

from torch import Tensor, nn

from mcg import ops
from mcg.model.layers import ConvNorm, batch_norm


class ContextGuidedDown(nn.Module):
    """Halves the map and doubles its channels, mixing local, surrounding and global context."""

    def __init__(self, channels: int, dilation: int = 2) -> None:
        super().__init__()
        width = 2 * channels
        self.down = ConvNorm(channels, width, 3, stride=2)
        self.local = nn.Conv2d(width, width, 3, padding=1, groups=width)
        self.surround = nn.Conv2d(
            width, width, 3, padding=dilation, dilation=dilation, groups=width
        )
        self.joint_norm = batch_norm(2 * width)
        self.reduce = ConvNorm(2 * width, width)
        self.squeeze = nn.Linear(width, width // 16)
        self.excite = nn.Linear(width // 16, width)

    def forward(self, x: Tensor) -> Tensor:
        x = self.down.conv(x)
        x = ops.joint_context(x, self.local, self.surround, self.joint_norm, first=self.down.norm)
        return ops.norm_silu(self.reduce.conv(x), self.reduce.norm, (self.squeeze, self.excite))
