package endpoint

import (
	"errors"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"

	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"

	"imgbuild/firstboot/internal/host/address"
	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/text/problem"
)

const (
	mdnsPort = 5353
	mdnsTTL  = 120
	// flushCache, in a record's class, says that it replaces all others of its name and type.
	flushCache = 1 << 15

	hostsFile = "/etc/hosts"
)

var mdnsGroups = []netip.Addr{netip.MustParseAddr("224.0.0.251"), netip.MustParseAddr("ff02::fb")}

// answerFor publishes name with own. systemd-resolved shares the port, but publishes only
// the host name.
func (k *Keeper) answerFor(name string, own netip.Addr) error {
	if k.responders != nil && k.answer == own {
		return nil
	}
	if err := k.stopAnswering(); err != nil {
		return err
	}
	link, err := address.LinkWith(own)
	if err != nil {
		return err
	}
	if err := nameInHosts(hostsFile, name, own); err != nil {
		return err
	}
	// Resolvers ask for an IPv6 address over IPv6 only.
	for _, group := range mdnsGroups {
		responder, err := respond(link, group, name, own)
		if err == nil {
			k.responders = append(k.responders, responder)
		} else if group.Is4() == own.Is4() {
			return errors.Join(problem.Errorf("cannot answer for %s by mDNS (%w)", name, err).WithRemedy("use an IP address as the endpoint"), k.stopAnswering())
		}
	}
	k.answer = own
	return nil
}

// Answers says whether this machine answers for the endpoint's name.
func (k *Keeper) Answers() bool { return k.responders != nil }

func (k *Keeper) stopAnswering() (err error) {
	for _, responder := range k.responders {
		err = errors.Join(err, responder.Close())
	}
	k.responders = nil
	return err
}

// nameInHosts is for this machine itself, whose resolver ignores mDNS from its own addresses.
func nameInHosts(path, name string, own netip.Addr) error {
	const mark = " # the cluster's endpoint, kept by imgbuild"
	text, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	var kept strings.Builder
	for line := range strings.Lines(string(text)) {
		line = strings.TrimRight(line, "\r\n")
		if !strings.HasSuffix(line, mark) {
			kept.WriteString(line + "\n")
		}
	}
	return atomicfile.Write(path, []byte(kept.String()+own.String()+"\t"+name+mark+"\n"), 0o644)
}

// respond answers until its result is closed. The libraries for this leave a question for an
// IPv6 address unanswered, and every lookup then waits 15 s.
func respond(link *net.Interface, groupAddress netip.Addr, name string, own netip.Addr) (*net.UDPConn, error) {
	network, group := "udp4", &net.UDPAddr{IP: groupAddress.AsSlice(), Port: mdnsPort}
	if groupAddress.Is6() {
		network, group.Zone = "udp6", link.Name
	}
	socket, err := net.ListenMulticastUDP(network, link, group)
	if err != nil {
		return nil, err
	}
	// Some resolvers ignore an answer with a lower TTL.
	if groupAddress.Is6() {
		err = ipv6.NewPacketConn(socket).SetMulticastHopLimit(255)
	} else {
		err = ipv4.NewPacketConn(socket).SetMulticastTTL(255)
	}
	if err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	go func() {
		for query := make([]byte, 9000); ; {
			size, from, err := socket.ReadFromUDP(query)
			if err != nil {
				return
			}
			to, plain := group, from.Port != mdnsPort
			if plain {
				to = from
			}
			if reply := answer(query[:size], name, own, plain); reply != nil {
				_, _ = socket.WriteToUDP(reply, to) // It will ask again.
			}
		}
	}()
	return socket, nil
}

// answer gives an IPv4 address also in its IPv6 form, as systemd-resolved takes no denial by
// mDNS. A plain DNS client gets its question back. It returns nil for a packet that is not about name.
func answer(packet []byte, name string, own netip.Addr, plain bool) []byte {
	var query dnsmessage.Message
	if query.Unpack(packet) != nil || query.Response ||
		!slices.ContainsFunc(query.Questions, func(q dnsmessage.Question) bool { return strings.EqualFold(q.Name.String(), name+".") }) {
		return nil
	}
	owner, _ := dnsmessage.NewName(name + ".") // A question has just had it.
	header := dnsmessage.ResourceHeader{Name: owner, Class: dnsmessage.ClassINET | flushCache, TTL: mdnsTTL}
	reply := dnsmessage.Message{Header: dnsmessage.Header{Response: true, Authoritative: true}}
	if plain {
		reply.ID, reply.Questions, header.Class, header.TTL = query.ID, query.Questions, dnsmessage.ClassINET, 10
	}
	reply.Answers = []dnsmessage.Resource{{Header: header, Body: &dnsmessage.AAAAResource{AAAA: own.As16()}}}
	if own.Is4() {
		reply.Answers = append(reply.Answers, dnsmessage.Resource{Header: header, Body: &dnsmessage.AResource{A: own.As4()}})
	}
	packed, _ := reply.Pack() // It fails only for a malformed name.
	return packed
}
