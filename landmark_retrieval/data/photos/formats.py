"""Which files are photos, going by their names, and which of those are in a format that we cannot read."""

_READABLE = (
    "jpg jpeg jpe jfif jfi jif pjpeg pjp mpo jps insp png apng webp tif tiff btf avif avifs heic heics heif heifs hif "
    "jp2 j2k j2c jpc jpf jpx bmp dib gif ppm pgm pbm pnm pfm qoi tga pcx dcx sgi rgb rgba bw ras dds pxr"
)
CAMERA_RAW = "camera RAW"
_UNREADABLE = {
    CAMERA_RAW: "3fr ari arw bay cr2 cr3 crw dcr dng erf fff gpr iiq k25 kdc mef mos mrw nef nrw orf ori pef raf raw "
    "rw2 rwl sr2 srf srw x3f",
    "JPEG XL": "jxl",
    "JPEG XR": "jxr wdp hdp",
    "JPEG-LS": "jls",
    "Photoshop": "psd psb",
    "GIMP": "xcf",
    "OpenEXR": "exr",
    "Radiance HDR": "hdr",
    "FITS": "fits fts",
    "DICOM": "dcm",
    "BPG": "bpg",
}
_FORMAT_OF = {suffix: name for name, suffixes in _UNREADABLE.items() for suffix in suffixes.split()}

SUFFIXES = tuple(f".{suffix}" for suffix in (*_READABLE.split(), *_FORMAT_OF))


def unreadable_format(name: str) -> str | None:
    """The format that a file's extension stands for, if we cannot read it."""
    _, dot, suffix = name.rpartition(".")
    return _FORMAT_OF.get(suffix.lower()) if dot else None


def unsupported(format_name: str) -> ValueError:
    """The error for a photo in a format that we cannot read."""
    return ValueError(f"{format_name} is not supported, so export it as JPEG or PNG")
