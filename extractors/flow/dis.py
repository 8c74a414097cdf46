"""Dense Inverse Search (Kroeger et al. 2016), from OpenCV. It runs on the CPU."""

import cv2
import numpy as np
import torch
from torch import Tensor


def dis(pairs: Tensor) -> Tensor:
    """Grey uint8 frames [B, 2, H, W] -> flow [B, 2, H, W]"""
    search = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    flows = [search.calc(first, second, None) for first, second in pairs.numpy()]
    return torch.from_numpy(np.stack(flows)).permute(0, 3, 1, 2)
