"""Reads a cloud with cloud-init's own code. Prints what it learnt, and the kube-env in the user-data."""
import base64
import importlib
import json
import sys

from cloudinit import distros, dmi, helpers, net, url_helper, user_data, util
from cloudinit.sources import DataSourceAzure
from cloudinit.sources.helpers import ec2, openstack

URL = "http://169.254.169.254"
paths = helpers.Paths({"cloud_dir": "/tmp/cloud", "run_dir": "/tmp/run"})
dmi.is_container = lambda: False  # It ignores DMI in a container.
net.find_fallback_nic = lambda: "lo"
util.has_mount_opt = lambda *_: False  # The root of a chroot is not among the mounts.


def crawl(name, **settings):
    """Runs a whole datasource: its detection by DMI, and its requests."""
    module = importlib.import_module("cloudinit.sources.DataSource" + name)
    distro = distros.fetch("debian")("debian", {}, paths)
    source = getattr(module, "DataSource" + name)({"datasource": {name: settings}}, distro, paths)
    assert source._get_data(), name + " was not detected"
    return source


def aws():
    lifetime = {"X-aws-ec2-metadata-token-ttl-seconds": "60"}
    token = url_helper.readurl(URL + "/latest/api/token", request_method="PUT", headers=lifetime).contents
    options = {"metadata_address": URL, "headers_cb": lambda _: {"X-aws-ec2-metadata-token": token}}
    tree = ec2.get_instance_metadata(**options)
    facts = [tree["instance-id"], tree["placement"]["availability-zone"], tree["instance-type"], tree["local-ipv4"]]
    return facts, ec2.get_instance_userdata(**options)


def open_stack():
    found = openstack.MetadataReader(URL).read_v2()
    return [found["metadata"]["instance-id"], found["metadata"]["availability_zone"]], found["userdata"]


def azure():
    assert DataSourceAzure.is_platform_viable(None)
    document = DataSourceAzure.get_metadata_from_imds(retries=0, api_version=DataSourceAzure.IMDS_VER_WANT)
    card = document["network"]["interface"][0]
    payload = base64.b64decode(DataSourceAzure._userdata_from_imds(document))
    return [card["ipv4"]["ipAddress"][0]["privateIpAddress"]], payload


def hetzner():
    source = crawl("Hetzner")
    return [source.get_instance_id()], source.userdata_raw


def digital_ocean():
    source = crawl("DigitalOcean", use_ip4LL=False)
    return [source.get_instance_id(), source.availability_zone], source.userdata_raw


def oracle():
    source = crawl("Oracle")
    return [source.get_instance_id(), source._vnics_data[0]["privateIp"]], source.userdata_raw


readers = dict(aws=aws, openstack=open_stack, azure=azure, hetzner=hetzner, digitalocean=digital_ocean, oracle=oracle)
facts, payload = readers[json.load(sys.stdin)]()
(part,) = user_data.UserDataProcessor(paths).process(payload).get_payload()
assert part.get_content_type() == "text/cloud-config", part.get_content_type()
file = util.load_yaml(util.fully_decoded_payload(part))["write_files"][0]
content = base64.b64decode(file["content"]).decode() if "encoding" in file else file["content"]
json.dump({"facts": " ".join(facts), "kubeEnv": content}, sys.stdout)
