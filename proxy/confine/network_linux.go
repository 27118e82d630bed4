package confine

import (
	"errors"
	"net"
	"os"
	"runtime"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// A run's network is two namespaces and a cable. The command has one, with all
// of its ports. In the other, the gate, every IPv4 address is local, and there
// is nothing but the sockets that Waybill serves. No packet leaves the two.
type network struct{ inside, gate netns.NsHandle }

const (
	// ProxyAddress is where a confined command finds the proxy.
	ProxyAddress = gateAddress + ":3128"

	gateAddress, commandAddress = "198.18.0.1", "198.18.0.2"
	proxyPort, dnsPort          = 3128, 53
	cableName                   = "waybill0"
)

var everywhere = &net.IPNet{IP: net.IPv4zero.To4(), Mask: net.CIDRMask(0, 32)}

func newNetwork() (n network, err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	// The library's own path goes by process id, and /proc is still the host's.
	const current = "/proc/thread-self/ns/net"
	if n.inside, err = netns.GetFromPath(current); err != nil {
		return n, err
	}
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		return n, err
	}
	if n.gate, err = netns.GetFromPath(current); err != nil {
		return n, err
	}
	// With one hardware address at both ends and no ARP, the cable carries at once.
	// Ends with equal indexes would come up a second late.
	hardware := net.HardwareAddr{2, 0, 0, 0, 0, 1}
	cable := netlink.NewVeth(netlink.NewLinkAttrs())
	cable.Name, cable.HardwareAddr, cable.Index = "gate0", hardware, 100
	cable.PeerName, cable.PeerHardwareAddr, cable.PeerNamespace = cableName, hardware, netlink.NsFd(n.inside)
	// Socket buffers start at a multiple of this. With Ethernet's they fill at once,
	// and libcurl 7.88 then sends part of an HTTP/2 upload twice.
	cable.MTU = 65535
	if err := netlink.LinkAdd(cable); err != nil {
		return n, err
	}
	const loopbackIndex = 1
	back := netlink.Route{Dst: netlink.NewIPNet(net.ParseIP(commandAddress)), Table: unix.RT_TABLE_LOCAL}
	if err := plug(cable.Name, gateAddress, back); err != nil {
		return n, err
	}
	local := netlink.Route{Dst: everywhere, LinkIndex: loopbackIndex, Type: unix.RTN_LOCAL, Scope: netlink.SCOPE_HOST, Table: unix.RT_TABLE_LOCAL}
	if err := errors.Join(netlink.RouteAdd(&local), netns.Set(n.inside)); err != nil {
		return n, err
	}
	if err := plug(cableName, commandAddress, netlink.Route{Dst: everywhere}); err != nil {
		return n, err
	}
	return n, os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0)
}

// plug brings up this thread's loopback and its end of the cable.
func plug(name, address string, route netlink.Route) error {
	end, err := netlink.LinkByName(name)
	if err != nil {
		return err
	}
	route.LinkIndex, route.Scope = end.Attrs().Index, netlink.SCOPE_LINK
	return errors.Join(
		netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}}),
		netlink.LinkSetARPOff(end),
		netlink.AddrAdd(end, &netlink.Addr{IPNet: netlink.NewIPNet(net.ParseIP(address))}),
		netlink.LinkSetUp(end),
		netlink.RouteAdd(&route))
}

// open makes the gate's sockets that plan asks for.
func (n network) open(plan Plan) (sockets []Socket, err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := netns.Set(n.gate); err != nil {
		return nil, err
	}
	add := func(s Socket, failed error) {
		if err = errors.Join(err, failed); failed == nil {
			sockets = append(sockets, s)
		}
	}
	if plan.Renew {
		add(listen(Proxy, net.IPv4zero, proxyPort))
		add(listen(DNSStream, net.IPv4zero, dnsPort))
		add(listenPackets(DNSPackets, dnsPort))
	}
	for _, port := range plan.Ports {
		if port != proxyPort && port != dnsPort {
			add(listen(Transparent, net.IPv4zero, port))
		}
	}
	if err = errors.Join(err, netns.Set(n.inside)); err != nil {
		closeAll(sockets)
		return nil, err
	}
	return sockets, nil
}

func listen(role Role, ip net.IP, port uint16) (Socket, error) {
	l, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: ip, Port: int(port)})
	if err != nil {
		return Socket{}, err
	}
	defer l.Close()
	file, err := l.File()
	return Socket{role, file}, err
}

func listenPackets(role Role, port uint16) (Socket, error) {
	conn, err := net.ListenUDP("udp4", &net.UDPAddr{Port: int(port)})
	if err != nil {
		return Socket{}, err
	}
	defer conn.Close()
	file, err := conn.File()
	return Socket{role, file}, err
}
