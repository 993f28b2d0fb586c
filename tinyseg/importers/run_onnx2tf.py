"""Run as a program in a scratch folder: converts model.onnx there to model_float32.tflite."""

import sys
import types

import numpy as np


def main() -> None:
    # Without this file, onnx2tf downloads it. It only serves to tell layouts apart.
    images = np.random.default_rng(0).random((20, 128, 128, 3), np.float32)
    np.save("calibration_image_sample_data_20x128x128x3_float32.npy", images)
    # OpenCV needs libGL, which servers lack, and onnx2tf uses it only for an operator that decodes JPEG.
    sys.modules["cv2"] = types.ModuleType("cv2")
    import onnx2tf

    # Asking for signatures makes it rename the nodes whose names TensorFlow would refuse.
    onnx2tf.convert("model.onnx", output_folder_path=".", output_signaturedefs=True, verbosity="error")


if __name__ == "__main__":
    main()
