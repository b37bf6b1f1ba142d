"""One dataset gives the same images and labels from each form."""

import io
import json
import os
import subprocess
import sys
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from data.builders import content, picture, shape, splits, tarred, write, zipped

from pmdg.data import list_domains
from pmdg.data.published.known import KNOWN_DATASETS
from pmdg.errors import PmdgError

PACS = KNOWN_DATASETS["PACS"]
ROWS = [(d, c, f"{n}.png") for d in PACS.domains for c in PACS.classes for n in range(3)]
SHUFFLED = sorted(ROWS, key=picture)
HEADER = "path,label,domain"
LINES = [f"{d}/{c}/{n},{c},{d}" for d, c, n in SHUFFLED]


def files(pattern, rows=SHUFFLED):
    split = {"0.png": "val"}
    return {pattern.format(d=d, c=c, n=n, s=split.get(n, "train")): picture((d, c, n)) for d, c, n in rows}


PLAIN = files("{d}/{c}/{n}")


def parquet(columns, names=None):
    features = {
        column: {"names": list(given), "_type": "ClassLabel"} for column, given in (names or {}).items()
    }
    table = pa.table(columns, metadata={"huggingface": json.dumps({"info": {"features": features}})})
    pq.write_table(table, file := io.BytesIO(), row_group_size=10)
    return file.getvalue()


def hub_parquet(rows, domain_column="domain", named=True):
    classes = PACS.classes[::-1]
    columns = {
        "image": [{"bytes": picture(row), "path": row[2] if named else None} for row in rows],
        domain_column: [row[0] for row in rows],
        "label": [classes.index(row[1]) for row in rows],
    }
    return parquet(columns, {"label": classes})


def csv(*lines, separator=",", end="\n", encoding="utf-8"):
    return {**PLAIN, "x.csv": end.join(lines).replace(",", separator).encode(encoding)}


FORMS = {
    "original": lambda: files("x/kfold/{d}/{c}/{n}"),
    "Dassl": lambda: {
        **files("x/images/{d}/{c}/{n}"),
        "x/splits/photo_train_kfold.txt": b"photo/dog/0.png 1",
    },
    "TLlib": lambda: {**files("x/{d}/{c}/{n}"), "x/image_list/photo_all.txt": b""},
    "split folders": lambda: files("x/{d}/{s}/{c}/{n}"),
    "zip": lambda: {"x.zip": zipped({**files("PACS/{d}/{c}/{n}"), **files("__MACOSX/{d}/{c}/._{n}")})},
    "Windows zip": lambda: {"x.ZIP": zipped(files("PACS\\{d}\\{c}\\{n}"))},
    "tar": lambda: {"x.tar": tarred(files("./{d}/{c}/{n}"), "w")},
    "tar.gz": lambda: {"x.tar.gz": tarred(PLAIN)},
    "tar.xz": lambda: {"x.tar.xz": tarred(PLAIN, "w:xz")},
    "a zip per domain": lambda: {
        f"x/{d}.zip": zipped(
            files("{c}/{n}" if d == "photo" else "{d}/{c}/{n}", [r for r in ROWS if r[0] == d])
        )
        for d in PACS.domains
    },
    "Parquet": lambda: {"x.parquet": hub_parquet(SHUFFLED)},
    "Parquet without names": lambda: {"x.parquet": hub_parquet(ROWS, named=False)},
    "Parquet shards": lambda: {
        "x/data/train-00000-of-00001.parquet": hub_parquet(SHUFFLED[:50]),
        "x/data/test-00000-of-00001.parquet": hub_parquet(SHUFFLED[50:]),
        "x/assets/teaser.png": picture(0),
    },
    "Parquet of paths": lambda: {
        **PLAIN,
        "x.parquet": parquet(
            {"path": list(PLAIN), "class": [r[1] for r in SHUFFLED], "Domain": [r[0] for r in SHUFFLED]}
        ),
    },
    "CSV": lambda: csv(HEADER, *LINES),
    "Excel CSV": lambda: csv("Path,Label ,DOMAIN,", *LINES, separator=";", end="\r\n", encoding="utf-8-sig"),
    "untidy CSV": lambda: csv(
        "My photos,,", "", HEADER, ",,", *LINES[:9], "", HEADER, *LINES[9:], separator=", "
    ),
    "tabs and backslashes": lambda: csv(HEADER, *(line.replace("/", "\\") for line in LINES), separator="\t"),
}


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    found = splits(write(tmp_path_factory.mktemp("plain"), PLAIN), "photo")
    return content(found), found.fingerprint


@pytest.mark.parametrize("form", FORMS)
def test_same_from_each_form(form, reference, tmp_path):
    [data] = write(tmp_path, FORMS[form]()).glob("x*")
    for _ in ("built", "cached"):
        found = splits(data, "P")
        assert (content(found), found.fingerprint) == reference
        assert (found.name, found.location) == ("PACS", str(data))


def test_dassls_vlcs_keeps_domainbeds_order(tmp_path):
    vlcs = KNOWN_DATASETS["VLCS"]
    for domain, dassl in zip(vlcs.domains, ("CALTECH", "LABELME", "SUN", "PASCAL"), strict=True):
        for number, label in enumerate(vlcs.classes):
            for split in ("train", "crossval", "test"):
                places = [f"a/{domain}/{label}", f"b/{dassl}/{split}/{number}"]
                places += [f"b/{dassl}/full/{number}"] * (split != "test")
                write(tmp_path, {f"{place}/{split}.png": picture((domain, label, split)) for place in places})
    assert list_domains(tmp_path / "b") == ("VLCS", vlcs.domains)
    assert content(splits(tmp_path / "b", "V")) == content(splits(tmp_path / "a", "voc2007"))


@pytest.mark.parametrize(
    ("name", "domains", "pattern"),
    [
        ("OfficeHome", "Art,Clipart,Product,Real World", "OfficeHomeDataset_10072016/{d}/{c}"),
        ("OfficeHome", "art,clipart,product,real_world", "office_home_dg/{d}/train/{c}"),
        ("Office31", "amazon,dslr,webcam", "{d}/images/{c}"),
        ("OfficeCaltech", "amazon,caltech,dslr,webcam", "{d}/images/{c}"),
        ("DomainNet", "clipart,infograph,painting,quickdraw,real,sketch", "{d}/{c}"),
    ],
)
def test_known_datasets_are_recognised(name, domains, pattern, tmp_path):
    known = KNOWN_DATASETS[name]
    classes = ["train", *(f"class_{n}" for n in range(1, known.num_classes))]
    write(tmp_path, {pattern.format(d=d, c=c) + "/0.jpg": b"" for d in domains.split(",") for c in classes})
    assert list_domains(tmp_path) == (name, known.domains)
    assert all(counts == dict.fromkeys(classes, 1) for counts in shape(tmp_path).values())


def test_terra_incognita_from_its_original_archives(tmp_path):
    terra = KNOWN_DATASETS["TerraIncognita"]
    names = [*terra.classes, "deer"]
    photos = [(place, kind) for place in (38, "43", 46, 100, 7) for kind in range(len(names))]
    boxes = [*enumerate(kind for _, kind in photos), (0, 0), (1, 2)]  # A second box, and a second animal.
    annotations = {
        f"files/{split}_annotations.json": json.dumps(
            {
                "images": [
                    {"id": i, "location": p, "file_name": f"{i}.jpg"} for i, (p, _) in enumerate(photos)
                ][n::5],
                "annotations": [{"image_id": i, "category_id": kind} for i, kind in boxes if i % 5 == n],
                "categories": [{"id": kind, "name": name} for kind, name in enumerate(names)],
            }
        ).encode()
        for n, split in enumerate(("train", "cis_val", "cis_test", "trans_val", "trans_test"))
    }
    images = {f"eccv_18_all_images_sm/{i}.jpg": picture(i) for i in range(len(photos))}
    write(
        tmp_path / "a",
        {"eccv_18_annotations.tar.gz": tarred(annotations), "eccv_18_all_images_sm.tar.gz": tarred(images)},
    )
    write(tmp_path / "b", {**annotations, **images})
    kept = [(i, kind) for i, kind in boxes if photos[i][0] != 7 and names[kind] != "deer"]
    write(tmp_path / "c", {f"location_{photos[i][0]}/{names[kind]}/{i}.jpg": picture(i) for i, kind in kept})
    packed, unpacked, prepared = (content(splits(tmp_path / form, "L38")) for form in "abc")
    assert packed == unpacked == prepared
    assert shape(tmp_path / "a")["location_38"] == {**dict.fromkeys(terra.classes, 1), "cat": 2}


def test_the_domain_column_can_be_chosen(tmp_path):
    data = write(tmp_path, {"x.parquet": hub_parquet(ROWS, domain_column="style")}) / "x.parquet"
    assert list_domains(data) == ("x", ("x",))
    assert list_domains(data, "Style") == ("PACS", PACS.domains)
    with pytest.raises(PmdgError, match="Did you mean style"):
        list_domains(data, "stile")


@pytest.mark.parametrize("has_names", [False, True])
def test_camelyon17_is_pooled_into_hospitals(has_names, tmp_path):
    names = ["train-center1", "validation-center", "test-center", "train-center2", "train-center3"]
    for split, centres in (("train", (0, 3, 4)), ("validation", (0, 1)), ("test", (2,))):
        centre = list(centres) * 10
        columns = {"image": [{"bytes": picture((split, i)), "path": None} for i in range(len(centre))]}
        columns |= {"label": sorted([0, 1] * (len(centre) // 2)), "center": centre}
        columns |= dict.fromkeys(("node", "slide"), (0,) * len(centre))
        columns["patient"] = [f"{split} {i}" for i in range(len(centre))]
        if has_names:  # Each split numbers its own centres.
            columns["center"] = list(map(centres.index, centre))
        features = {"center": [names[number] for number in centres]} if has_names else None
        write(tmp_path, {f"data/{split}-00000.parquet": parquet(columns, features)})
    found = splits(tmp_path, "hospital_0")
    assert (found.name, found.eval_every, len(found.train["hospital_0"])) == ("Camelyon17", 100, 16)
    assert list(found.test) == [f"hospital_{n}" for n in range(1, 5)]


def test_parquet_rows_without_label_or_image_are_named(tmp_path):
    images = [{"bytes": picture(i) if i else None, "path": None} for i in range(12)]
    write(tmp_path, {"x.parquet": parquet({"image": images, "label": [0, -1, *[0, 1] * 5]}, {"label": "ab"})})
    details = splits(tmp_path / "x.parquet").findings.details()
    assert details["unlabelled"] == [f"{tmp_path / 'x.parquet'}, row 1"]
    assert "x.parquet, row 0" in details["unreadable"][0]


def test_csv_splits_and_blank_labels(tmp_path):
    write(tmp_path, {f"{i}.png": picture(i) for i in range(6)})
    rows = "file,class,split\n0.png,'-1,train\n1.png,NA,Train\n2.png,NA,val\n3.png,-1,test\n4.png,,\n"
    found = splits(write(tmp_path, {"x.csv": rows.encode()}) / "x.csv")
    assert found.classes == ("-1", "NA") and found.findings.counts() == {"unlabelled": 1}
    assert found.validation["x"].path(0) == str(tmp_path / "2.png")


@pytest.mark.parametrize(
    ("name", "file", "cause"),
    [
        ("x.csv", b"a.png,cat\nb.png,dog", "header row"),
        ("x.csv", "path,label\né.png,cat".encode("cp1252"), "CSV UTF-8"),
        ("x.csv", b"path,label\na,b.png,cat", "line 2 has more cells"),
        ("x.csv", b"path,label,domain\na.png,cat,", "line 2 has no domain"),
        ("x.csv", b"path,label,Label\na.png,cat,dog", "two columns"),
        ("x.csv", b'path,label\na.png,"cat\nb.png,dog\nc.png,dog', "quote"),
        ("x.csv", b"path,label,split\na.png,cat,trian", "line 2.*Did you mean train"),
        ("x.csv", b"path,label\n", "no labelled images"),
        ("x.csv", b"path,label\na.png,cat\nb.png,dog", r"a\.png: No such file"),
        ("x.parquet", hub_parquet(ROWS)[:-100], "not a whole Parquet"),
        ("x.parquet", parquet({"text": ["a"]}), "needs the columns"),
        ("x.parquet", parquet({"image": [b""], "labels": [[1, 2]]}), "one name or number"),
        ("x.zip", zipped(PLAIN)[:5000], "not a whole zip"),
        ("x.zip", b"<html>", "not a whole zip"),
        ("x.tar.gz", tarred(PLAIN)[:5000], "not a whole zip or tar"),
        ("x.tar.gz", tarred(PLAIN)[:-4], "not a whole zip or tar"),
        ("x.tar", tarred(PLAIN, "w")[: 1024 * 30], "stops short"),
        ("x.tar", tarred(PLAIN, "w")[: 1024 * 30 + 100], "not a whole zip or tar"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_name_their_cause(name, file, cause, tmp_path):
    with pytest.raises(PmdgError, match=cause):
        splits(write(tmp_path, {name: file}) / name)


def test_nothing_unpacks_outside_its_folder(tmp_path, cache_root):
    outside = write(tmp_path / "outside", {"mine.png": picture(0)})
    archives = [
        zipped({"../../escaped.png": b"x"}),
        zipped({f"{outside}/escaped.png": b"x"}),
        tarred({"a/../../../escaped.png": b"x"}),
        tarred({"cat": (tarfile.SYMTYPE, str(outside)), "cat/escaped.png": b"x"}),
        tarred({"cat/a.png": (tarfile.LNKTYPE, str(outside / "mine.png"))}),
    ]
    for archive in archives:
        with pytest.raises(PmdgError, match="outside its folder"):
            shape(write(tmp_path, {"x.tar": archive}) / "x.tar")
    assert not [*tmp_path.rglob("escaped.png"), *cache_root.rglob("*.png")]


def test_links_within_an_archive_become_files(tmp_path):
    links = {"b/0.png": (tarfile.SYMTYPE, "../a/0.png"), "b/1.png": (tarfile.LNKTYPE, "a/0.png")}
    write(tmp_path, {"x.tgz": tarred({**links, "a/0.png": picture(0)})})
    assert shape(tmp_path / "x.tgz") == {"x": {"a": 1, "b": 2}}


def test_a_csv_with_accents_has_one_fingerprint_in_any_locale(tmp_path):
    write(
        tmp_path,
        {"0.png": picture(0), "1.png": picture(1), "x.csv": "path,label\n0.png,é\n1.png,猫".encode()},
    )
    command = [sys.executable, "-m", "pmdg", "data", "check", tmp_path / "x.csv", "--json"]
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    first, second = (
        json.loads(subprocess.check_output(command, env=os.environ | own)) for own in ({}, ascii_only)
    )
    assert first["fingerprint"] == second["fingerprint"]
