import pytest

from fleetlink.config.address import BrokerAddress


@pytest.mark.parametrize(
    "typed",
    ["mqtts+cluster://a,b,[::1]:9", " MQTTS+Cluster://A:9, b:9, [::1]:9/", "mqtts+cluster://a,a,b,[::1]:9"],
)
def test_a_clustered_broker_as_people_type_it(typed):
    address = BrokerAddress.parse(typed)
    assert address == ("a", 9, ("a", "b", "::1")) == BrokerAddress.parse(str(address))


@pytest.mark.parametrize(
    "typed", ["mqtts+cluster://", "mqtts+cluster://a,,b", "mqtts+cluster://a:1,b:2", "mqtts://a,b"]
)
def test_nodes_with_no_host_or_two_ports_are_refused(typed):
    with pytest.raises(ValueError, match="the broker's address"):
        BrokerAddress.parse(typed)
