from .request import TrainRequest

__all__ = ["TrainRequest"]
