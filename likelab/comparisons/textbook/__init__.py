"""The textbook results on maximum likelihood, measured and drawn with likelab's public interface.

They are those of Bishop, *Pattern Recognition and Machine Learning*, section 1.2.4, and of Rogers and Girolami,
*A First Course in Machine Learning*, chapter 2. Each lesson is a function of a seed that yields its claims and
pictures, and can be read as a tutorial.
"""

from likelab.comparisons.textbook.course import reproduce

__all__ = ["reproduce"]
