"""The one rule that says which pictures are strays.

Junk such as blank frames, noise, blurs and screenshots is as alike among itself as photos of one
class are, so being near others is no proof. What junk shares is that it shows no thing: it is
about as near to an empty picture as to its neighbours. So is a photo that has no neighbours.
"""

from torch import Tensor

LEAST_GAIN = 0.2  # of the usual; at 0.3, one in fifty true members of a class of photos is lost


def outliers(to_group: Tensor, to_blank: Tensor) -> Tensor:
    """bool [N], from squared distances to the nearest of a group and to an empty picture.

    A picture's gain is how much nearer its group is. One that is alone in its group has none.
    """
    gain = (1 - to_group / to_blank).nan_to_num(0)
    usual = gain.median()
    return (gain < LEAST_GAIN * usual) & (usual > 0)
