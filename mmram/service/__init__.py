"""`mmram serve`: HTTP in, and the results of `mmram predict` out."""

from mmram.service.app import create_app
from mmram.service.middleware import Limits

__all__ = ['Limits', 'create_app']
