"""The numerical path from voxels to a measured connectome."""
