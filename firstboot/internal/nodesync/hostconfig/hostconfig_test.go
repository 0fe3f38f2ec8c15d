package hostconfig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"regexp"
	"strings"
	"testing"
	"time"

	"imgbuild/firstboot/internal/identity"
	"imgbuild/firstboot/internal/nodetest"
	"imgbuild/firstboot/internal/status"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/osimage/netconf"
	"imgbuild/internal/testutil/testneed"
	"imgbuild/pkg/nodeconfig"
)

const (
	swappiness = "/proc/sys/vm/swappiness"
	keysFile   = sshDir + "/authorized_keys"
	router     = "192.0.2.1"
)

// machine reaches its cluster unless its files name another gateway than router, or its swappiness is 99.
type machine struct {
	*nodetest.Machine
	*Keeper
	t *testing.T
}

func newMachine(t *testing.T) *machine {
	m := &machine{Machine: nodetest.NewMachine(t), t: t}
	m.Write(swappiness, "60\n")
	m.boot()
	return m
}

func (m *machine) boot() {
	node := &identity.Node{Root: m.Root, Report: status.NewReporter(m.Root, io.Discard)}
	m.t.Cleanup(node.Report.Close)
	m.Keeper = &Keeper{Node: node, Lines: m, Run: func(context.Context, string, ...string) (string, error) { return "", nil }}
	testneed.Must(m.t, cmp.Or(node.LoadState(), m.Start(m.t.Context())))
}

func (m *machine) gateway() string {
	for _, path := range netconf.FilesIn(m.Root) {
		if match := regexp.MustCompile(`Gateway=(.*)`).FindStringSubmatch(m.Read(path)); match != nil {
			return match[1]
		}
	}
	return ""
}

func (m *machine) Reaches(context.Context, string) error {
	if cmp.Or(m.gateway(), router) != router || m.Read(swappiness) == "99\n" {
		return errors.New("no route")
	}
	return nil
}

func (*machine) Answers(_ context.Context, other netip.Addr) bool { return other.String() == router }
func (*machine) Neighbours(netip.Prefix) []netip.Addr             { return nil }

func (m *machine) follow(ctx context.Context, wanted Settings) error {
	return m.Follow(ctx, fmt.Sprint(wanted), wanted, Way{TakeAddress: func(context.Context) error { return nil }})
}

func through(gateway, value string) Settings {
	address := netip.MustParsePrefix("192.0.2.21/24")
	return Settings{
		Host:    clusterspec.Host{Sysctl: map[string]string{"vm.swappiness": value}},
		Network: nodeconfig.Network{Interface: "eth0", Address: address.String(), Gateway: gateway}, Address: address,
	}
}

func (m *machine) want(gateway, value string) {
	m.t.Helper()
	if m.gateway() != gateway || m.Read(swappiness) != value+"\n" {
		m.t.Errorf("it has the gateway %q and the value %q, want %q and %s", m.gateway(), m.Read(swappiness), gateway, value)
	}
}

func TestSettingsThatCutTheNodeOffAreTakenBack(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		m := newMachine(t)
		testneed.Must(t, m.follow(t.Context(), through(router, "10")))
		for _, wrong := range []Settings{through("192.0.2.99", "20"), through(router, "99")} {
			for range 2 { // The verdict outlasts a reboot.
				if err := m.follow(t.Context(), wrong); err == nil || !strings.Contains(err.Error(), "cut the node off") {
					t.Errorf("got %v", err)
				}
				m.want(router, "10")
				m.boot()
			}
		}
		testneed.Must(t, m.follow(t.Context(), Settings{}))
		if m.want("", "60"); m.Has(sysctlFile) {
			t.Error("the sysctl would return at the next boot")
		}
	})
}

func TestAPowerCutEndsATrial(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		m := newMachine(t)
		testneed.Must(t, m.follow(t.Context(), through(router, "10")))
		for range maxTrials {
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
			_ = m.follow(ctx, through("192.0.2.99", "20"))
			cancel()
			m.want("192.0.2.99", "20")
			m.boot()
			m.want(router, "10")
		}
		if err := m.follow(t.Context(), through("192.0.2.99", "20")); err == nil || !strings.Contains(err.Error(), "stopped in each of 2 trials") {
			t.Errorf("got %v", err)
		}
	})
}

func TestAKeyThatIsTakenOutGoesFromEveryFileAndOthersStay(t *testing.T) {
	key := func(letter string) string { return "ssh-ed25519 AAAA" + strings.Repeat(letter, 64) }
	m := newMachine(t)
	m.Write(keysFile, key("o")+" the owner's")
	m.Write(keysFile+".d/ignition", key("a")+" from the image\n"+key("i")+"\n")
	both := []string{key("a"), key("b")}
	testneed.Must(t, m.KeepKeys(both))
	if strings.Contains(m.Read(keysFile), key("b")) {
		t.Error("a key has come before the node's turn")
	}
	testneed.Must(t, cmp.Or(m.follow(t.Context(), Settings{Host: clusterspec.Host{SSHKeys: both}}), m.KeepKeys(both), m.KeepKeys(both[1:])))
	want := key("b") + keyMark + "\n" + key("o") + " the owner's\n" + key("i") + "\n"
	if got := m.Read(keysFile) + m.Read(keysFile+".d/ignition"); got != want {
		t.Errorf("the files have\n%s", got)
	}
}
