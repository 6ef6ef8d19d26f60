"""Skills and archives of them."""

import io
import tarfile
import zipfile


def skill_text(name, description="Does a job.", body="Do it well."):
    return f"---\nname: {name}\ndescription: {description}\n---\n\n{body}\n"


def zipped(files, method=zipfile.ZIP_DEFLATED):
    """`files` maps a name, or a `ZipInfo`, to its content."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(files, compression=""):
    """`files` maps a name to its text, or to the attributes of an entry without content."""
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode=f"w:{compression}") as archive:
        for name, content in files.items():
            member, data = tarfile.TarInfo(name), b"" if isinstance(content, dict) else content.encode()
            member.size = len(data)
            for key, value in content.items() if isinstance(content, dict) else ():
                setattr(member, key, value)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def listed(host, **options):
    """The skills by name."""
    return {item["name"]: item for item in host.call("skill_manager", {"command": "list", **options})["skills"]}


def info(host, name):
    return host.call("skill_manager", {"command": "get_info", "name": name})
