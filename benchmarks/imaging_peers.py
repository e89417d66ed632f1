"""elastix, ANTs and SimpleITK. Each returns its transform and its CPU time in seconds."""

import tempfile
import time

import numpy as np
import SimpleITK as sitk

_ANTS_SEARCH_WIDTH = {2: 64, 3: 24}  # in pixels, by the number of dimensions
_ANTS_SEARCH_DEGREES = {2: 20, 3: 60}
# The fraction of voxels, the first and the last step, the iterations and the relaxation factor
MEAN_SQUARES_SETTINGS = {
    "precise": (1.0, 0.3, 0.002, 200, 0.7),
    "fast": (0.2, 0.5, 0.005, 100, 0.5),
}


def measure_cpu_time(function, *args, **kwargs):
    start = time.process_time()
    return function(*args, **kwargs), time.process_time() - start


def convert_to_itk(image):
    import itk

    ndim = image.GetDimension()
    converted = itk.image_from_array(sitk.GetArrayFromImage(image))
    converted.SetSpacing(image.GetSpacing())
    converted.SetOrigin(image.GetOrigin())
    converted.SetDirection(itk.matrix_from_array(np.reshape(image.GetDirection(), (ndim, ndim))))
    return converted


def run_elastix(fixed, moving, transform="rigid"):
    """Register with the default parameter map of `transform`."""
    import itk

    maps = itk.ParameterObject.New()
    maps.AddParameterMap(maps.GetDefaultParameterMap(transform))
    method = itk.ElastixRegistrationMethod.New(convert_to_itk(fixed), convert_to_itk(moving))
    method.SetParameterObject(maps)
    method.SetLogToConsole(False)
    ndim = fixed.GetDimension()
    try:
        seconds = measure_cpu_time(method.Update)[1]
    except RuntimeError:  # raised when too few samples overlap
        return sitk.AffineTransform(ndim), np.nan
    estimate = method.GetCombinationTransform()
    origin, *unit_points = (
        np.array(estimate.TransformPoint(p)) for p in np.eye(ndim + 1, ndim, -1).tolist()
    )
    return sitk.AffineTransform((unit_points - origin).T.ravel(), origin), seconds


def run_ants(fixed, moving, transform="rigid"):
    """Search all rotations by `affine_initializer` on small copies, then register.

    At full size, or at its default step of 20 degrees in 3-D, the search takes far longer.
    """
    import ants

    ndim = fixed.GetDimension()
    spacing = np.multiply(fixed.GetSize(), fixed.GetSpacing()).max() / _ANTS_SEARCH_WIDTH[ndim]
    images = [
        ants.from_numpy(
            sitk.GetArrayFromImage(image).T, image.GetOrigin(), image.GetSpacing(),
            np.reshape(image.GetDirection(), (ndim, ndim)),
        )
        for image in (fixed, moving)
    ]  # fmt: skip

    def search_and_register(directory):
        blurred = [ants.smooth_image(image, spacing / 2) for image in images]
        small = [ants.resample_image(image, [spacing] * ndim, interp_type=0) for image in blurred]
        path = f"{directory}/initial.mat"
        ants.affine_initializer(*small, _ANTS_SEARCH_DEGREES[ndim], radian_fraction=1, txfn=path)
        # The search is affine, and the rigid stage would keep its scaling.
        initial = sitk.ReadTransform(path).Downcast()
        left, _, right = np.linalg.svd(np.reshape(initial.GetMatrix(), (ndim, ndim)))
        initial.SetMatrix((left @ right).ravel())
        sitk.WriteTransform(initial, path)
        result = ants.registration(*images, transform.title(), [path], outprefix=f"{directory}/")
        return sitk.ReadTransform(result["fwdtransforms"][0])

    with tempfile.TemporaryDirectory() as directory:
        return measure_cpu_time(search_and_register, directory)


def run_mean_squares(fixed, moving, initial_transform, settings):
    """Register volumes by SimpleITK's mean squares, which has no defaults."""
    sampled_fraction, *optimizer_settings = MEAN_SQUARES_SETTINGS[settings]
    center = fixed.TransformContinuousIndexToPhysicalPoint(np.array(fixed.GetSize()) / 2)
    method = sitk.ImageRegistrationMethod()
    method.SetMetricAsMeanSquares()
    method.SetInterpolator(sitk.sitkLinear)
    method.SetOptimizerAsRegularStepGradientDescent(*optimizer_settings)
    method.SetOptimizerScalesFromPhysicalShift()
    if sampled_fraction < 1:
        method.SetMetricSamplingStrategy(method.RANDOM)
        method.SetMetricSamplingPercentage(sampled_fraction, seed=1)
    transform = sitk.Euler3DTransform(center)
    if initial_transform is not None:
        transform.SetParameters(initial_transform.GetParameters())
    method.SetInitialTransform(transform)
    return measure_cpu_time(method.Execute, fixed, moving)
