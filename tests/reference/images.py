"""Makes the image files in tests/data/images, and what Pillow and transformers make of them.

Pictures are compared by the CRC-32 of their RGB bytes. With a folder of sample formats as its
argument, this also records the checksums of the files there.

Usage: python tests/reference/images.py [FORMATS_FOLDER]
"""

import io
import json
import struct
import sys
import zlib
from pathlib import Path

import numpy as np
import transformers as hf
from PIL import Image, ImageOps
from transformers.models.siglip2.image_processing_pil_siglip2 import (
    get_image_size_for_max_num_patches,
)

FOLDER = Path(__file__).resolve().parents[1] / "data" / "images"


def noise(width, height):
    """The same as Noise() in tests/engine/image/pictures.h."""
    x = np.arange(width * height * 3, dtype=np.uint32) * np.uint32(2654435761)
    x = (x ^ (x >> 15)) * np.uint32(2246822519)
    return Image.fromarray((x >> 24).astype(np.uint8).reshape(height, width, 3))


def stripes(width, height):
    columns = (np.arange(width) % 2 * 255).astype(np.uint8)
    return Image.fromarray(np.tile(columns[None, :, None], (height, 1, 3)))


def encode(image, kind, **options):
    out = io.BytesIO()
    image.save(out, kind, **options)
    return out.getvalue()


def png(width, height, depth, colour_type, rows, filters=1, **chunks):
    """For the kinds that Pillow cannot write. Rows take the first `filters` types in turn."""
    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    data = zlib.compress(
        b"".join(bytes([y % filters]) + row.tobytes() for y, row in enumerate(rows))
    )
    late = {"eXIf": chunks.pop("eXIf")} if "eXIf" in chunks else {}
    file = b"\x89PNG\r\n\x1a\n"
    for name, body in {"IHDR": header, **chunks, "IDAT": data, **late, "IEND": b""}.items():
        chunk = name.encode() + body
        file += struct.pack(">I", len(body)) + chunk + struct.pack(">I", zlib.crc32(chunk))
    return file


def bmp(rows, bits, masks=(), top_first=False):
    data = b"".join(row.tobytes() + bytes(-row.nbytes % 4) for row in rows)
    size = 108 if len(masks) == 4 else 40
    height = -len(rows) if top_first else len(rows)
    header = struct.pack("<IiiHHI20x", size, len(rows[0]), height, 1, bits, 3 if masks else 0)
    header = (header + struct.pack(f"<{len(masks)}I", *masks)).ljust(size, b"\0")
    start = 14 + len(header)
    return b"BM" + struct.pack("<I4xI", start + len(data), start) + header + data


def exif(orientation, order):
    tiff = struct.pack(f"{order}HIHHHIH6x", 42, 8, 1, 0x112, 3, 1, orientation)
    return (b"II" if order == "<" else b"MM") + tiff


def files():
    small = noise(21, 13)
    values = np.array(small)
    smooth = noise(6, 5).resize((37, 29), Image.BICUBIC)
    rgba = Image.merge("RGBA", [*small.split(), small.split()[0].rotate(180)])
    inks = Image.merge("CMYK", [*smooth.split(), smooth.split()[0].rotate(180)])
    cmyk = encode(inks, "JPEG")
    transform_at = cmyk.index(b"Adobe") + 11
    ramp = np.linspace(0, 65535, 256).round().astype(">u2")[None]
    words = values[..., 0].astype("<u2") * 256 + values[..., 1]
    tall = noise(19, 23).quantize(40)
    return {
        "baseline.jpg": encode(smooth, "JPEG"),
        "progressive.jpg": encode(smooth, "JPEG", progressive=True, subsampling=0),
        "restarts.jpg": encode(smooth, "JPEG", restart_marker_blocks=1, subsampling=1),
        "grey.jpg": encode(smooth.convert("L"), "JPEG"),
        "cmyk.jpg": cmyk,
        "ycck.jpg": cmyk[:transform_at] + b"\2" + cmyk[transform_at + 1 :],
        "turned.jpg": encode(smooth, "JPEG", exif=b"Exif\0\0" + exif(6, ">"), xmp=b"<x/>"),
        "rgb.png": encode(small, "PNG"),
        "rgba.png": encode(rgba, "PNG"),
        "grey_alpha.png": encode(rgba.convert("LA"), "PNG"),
        "palette_alpha.png": encode(small.quantize(9), "PNG", transparency=b"\0\x80\xff\x10"),
        "colour_key.png": encode(small, "PNG", transparency=small.getpixel((3, 3))),
        "one_bit.png": encode(small.convert("1"), "PNG"),
        "ramp16.png": png(256, 1, 16, 0, ramp),
        "rgb16.png": png(7, 13, 16, 2, words.astype(">u2")),
        "rgb_filters.png": png(21, 13, 8, 2, values, filters=5),
        "rgba_filters.png": png(21, 13, 8, 6, np.array(rgba), filters=5),
        "bad_filter.png": png(21, 13, 8, 2, values, filters=6),
        "late_exif.png": png(21, 13, 8, 2, values, eXIf=exif(7, "<")),
        "lossy.webp": encode(smooth, "WEBP", exif=exif(8, "<")),
        "alpha.webp": encode(rgba, "WEBP", lossless=True),
        "animated.webp": encode(smooth, "WEBP", save_all=True, append_images=[smooth.rotate(9)]),
        "interlaced.gif": encode(tall, "GIF", interlace=True, transparency=3),
        "animated.gif": encode(tall, "GIF", save_all=True, append_images=[tall.rotate(9)]),
        "rgb.bmp": encode(small, "BMP"),
        "rgbx.bmp": encode(rgba, "BMP"),
        "palette.bmp": encode(small.quantize(30), "BMP"),
        "one_bit.bmp": encode(small.convert("1"), "BMP"),
        "555.bmp": bmp(words, 16),
        "565.bmp": bmp(words, 16, (0xF800, 0x7E0, 0x1F), top_first=True),
        "alpha.bmp": bmp(np.array(rgba), 32, (0xFF0000, 0xFF00, 0xFF, 0xFF000000)),
    }


def as_viewed(path):
    image = ImageOps.exif_transpose(Image.open(path))
    if image.mode == "I;16":  # Pillow's own conversion clips instead of scaling.
        values = np.array(image)
        grey = np.where(values == image.info.get("transparency"), 255, values >> 8)
        return Image.fromarray(grey.astype(np.uint8)).convert("RGB")
    white = Image.new("RGBA", image.size, "white")
    return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")


def summary(image):
    return {"size": list(image.size), "crc": f"{zlib.crc32(image.tobytes()):08x}"}


def decoded(folder, paths):
    results = []
    for path in sorted(paths):
        try:
            result = summary(as_viewed(path))
        except OSError:
            result = {}
        results.append({"file": str(path.relative_to(folder)), **result})
    return results


def orientations():
    for orientation in range(1, 9):
        file = png(70, 5, 8, 2, np.array(noise(70, 5)), eXIf=exif(orientation, "<"))
        yield summary(as_viewed(io.BytesIO(file)))


def resizes():
    random = np.random.default_rng(0)
    cases = [(stripes, (1001, 733), (224, 224), resample) for resample in (2, 3)]
    for resample in range(6):
        sizes = [((1, 1), (5, 3)), ((300, 7), (1, 1)), ((40, 30), (40, 17)), ((3, 500), (9, 20))]
        sizes += random.integers(1, 150, (8, 2, 2)).tolist()
        cases += [(noise, source, size, resample) for source, size in sizes]
    # On either side of the point at which Pillow changes the order of its passes.
    cases += [(noise, (30, height), (22, 22), 3) for height in (38, 39)]
    for pattern, source, size, resample in cases:
        result = summary(pattern(*source).resize(size, resample))
        yield {"pattern": pattern.__name__, "source": source, "resample": resample, **result}


def preprocessed():
    detr = {"shortest_edge": 60, "longest_edge": 100}
    cases = [(name, {}) for name in ("ViT", "DeiT", "Bit", "CLIP", "ConvNext", "Segformer", "Detr")]
    cases += [
        ("ViT", {"size": 40, "resample": 1, "image_mean": 0.3, "image_std": [0.1, 0.2, 0.4]}),
        ("ViT", {"size": [30, 50], "do_normalize": False, "rescale_factor": 0.5}),
        ("ViT", {"do_resize": False, "do_rescale": False}),
        ("ViT", {"size": 33, "default_to_square": False}),
        ("Bit", {"size": 37, "crop_size": 32}),
        ("Bit", {"size": 20, "crop_size": {"height": 31, "width": 45}}),
        ("ConvNext", {"size": 224, "crop_pct": 0.875}),
        ("ConvNext", {"size": {"shortest_edge": 50}, "crop_pct": 0.95}),
        ("Detr", {"size": 600, "max_size": 1000}),
        ("Detr", {"size": {"shortest_edge": 600, "longest_edge": 1000}}),
        ("Detr", {"size": detr, "max_size": 70}),
        ("Detr", {"size": {"max_height": 50, "max_width": 70}}),
    ]
    for name, settings in cases:
        processor = getattr(hf, f"{name}ImageProcessorPil").from_dict(dict(settings))
        for source in ((900, 300), (61, 83)):
            pixels = processor(noise(*source), return_tensors="np").pixel_values[0]
            flat = pixels.transpose(1, 2, 0).flatten()
            yield {
                "config": {"image_processor_type": f"{name}ImageProcessor", **settings},
                "source": source,
                "size": [pixels.shape[2], pixels.shape[1]],
                "mean": round(float(flat.mean(dtype=np.float64)), 6),
                "samples": [round(float(flat[(len(flat) - 1) * i // 7]), 6) for i in range(8)],
            }


def patch_sizes():
    for width, height in ((640, 480), (1, 1), (5000, 3), (333, 517), (224, 224), (4000, 3000)):
        for patch, budget in ((16, 256), (14, 1), (8, 1000)):
            size = get_image_size_for_max_num_patches(height, width, patch, budget)
            yield {"source": [width, height], "patch": patch, "budget": budget, "size": size[::-1]}


def write_lists(path, lists):
    """JSON with one case a line."""
    bodies = [
        f'"{name}": [\n' + ",\n".join(json.dumps(case) for case in cases) + "\n]"
        for name, cases in lists.items()
    ]
    path.write_text("{\n" + ",\n".join(bodies) + "\n}\n")


def main():
    (FOLDER / "formats").mkdir(parents=True, exist_ok=True)
    for name, data in files().items():
        (FOLDER / "formats" / name).write_bytes(data)
    golden = {
        "decoded": decoded(FOLDER, FOLDER.glob("formats/*")),
        "orientations": orientations(),
        "resized": resizes(),
        "preprocessed": preprocessed(),
        "patch_sizes": patch_sizes(),
    }
    write_lists(FOLDER / "golden.json", golden)
    for samples in map(Path, sys.argv[1:2]):
        write_lists(FOLDER / "samples.json", {"decoded": decoded(samples, samples.glob("*/*"))})


if __name__ == "__main__":
    main()
