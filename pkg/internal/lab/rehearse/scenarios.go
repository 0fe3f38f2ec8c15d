package rehearse

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/stick"
)

// Scenario is one bad day.
type Scenario struct {
	Name        string `json:"name"`
	Description string `json:"description"`
	// NeedsDisk says that it is about what a machine keeps.
	NeedsDisk bool `json:"needsDisk"`

	// NeedsSealed says that it is about a sealed machine.
	NeedsSealed bool `json:"needsSealed,omitempty"`
	// notSealed says why a sealed image skips it, if it does.
	notSealed string

	play func(context.Context, *stage) error
}

const (
	tenYears = 10 * 8766 * time.Hour
	pathMTU  = 1300
	lossRate = 0.2
)

// Scenarios are all that there are.
var Scenarios = []Scenario{
	{Name: "clock-ahead", Description: "the clock is ten years ahead, and there is no NTP", play: wrongClock(tenYears)},
	{Name: "clock-behind", Description: "the clock is ten years behind, and there is no NTP", play: wrongClock(-tenYears)},
	{Name: "late-stick", Description: "the stick is plugged in long after power-on, and must get its report", play: lateStick},
	{Name: "expired-token", Description: "the first stick's token has expired, which the machine must say", play: expiredToken},
	{Name: "expired-certificate", Description: "a joined node comes back with an expired certificate", NeedsDisk: true, play: expiredCertificate},
	{Name: "second-nic", Description: "a second network card has the default route, and leads nowhere", play: secondNIC},
	{Name: "small-mtu", Description: "the path drops packets of more than 1300 bytes in silence", play: justJoin(setup{drops: largeFrames})},
	{Name: "packet-loss", Description: "20% of all packets are lost, each way", play: justJoin(setup{drops: randomFrames})},
	{Name: "api-down", Description: "the control plane is off when the machine boots", play: apiDown},
	{Name: "power-cut", Description: "the power fails just as the certificate is issued", play: powerCut},
	{Name: "cloned-disk", Description: "a copy of a joined node's disk boots on other hardware", NeedsDisk: true, play: clonedDisk,
		notSealed: "a copy of a sealed disk stays locked, as stolen-disk shows"},
	{Name: "broken-upgrade", Description: "a signed release has a kubelet that does not start", NeedsDisk: true, play: brokenUpgrade,
		notSealed: "the guest makes this release itself, and cannot sign a boot image"},
	{Name: "stolen-disk", Description: "a thief reads a sealed node's disk, and boots it in another machine", NeedsDisk: true, NeedsSealed: true, play: stolenDisk},
	{Name: "firmware-update", Description: "a dbx update keeps the TPM from unlocking a sealed node", NeedsDisk: true, NeedsSealed: true, play: firmwareUpdate},
}

// Choose returns the scenarios with these names in their usual order, or all if there are none.
func Choose(names []string) ([]Scenario, error) {
	var all []string
	for _, scenario := range Scenarios {
		all = append(all, scenario.Name)
	}
	for _, name := range names {
		if !slices.Contains(all, name) {
			remedy := "use one of " + strings.Join(all, ", ")
			if nearest, found := problem.Nearest(name, all); found {
				remedy = "did you mean " + nearest + "?"
			}
			return nil, problem.New(fmt.Sprintf("there is no scenario %.60q", name), remedy)
		}
	}
	return slices.DeleteFunc(slices.Clone(Scenarios), func(s Scenario) bool { return len(names) > 0 && !slices.Contains(names, s.Name) }), nil
}

// join boots a guest and returns it once it is Ready.
func (s *stage) join(ctx context.Context, with setup, checks ...func(*corev1.Node) bool) (*guest, *corev1.Node, error) {
	g, err := s.boot(ctx, with)
	if err == nil {
		err = s.awaitCluster(ctx)
	}
	if err != nil {
		return nil, nil, err
	}
	node, err := g.awaitReady(ctx, checks...)
	return g, node, err
}

func justJoin(with setup) func(context.Context, *stage) error {
	return func(ctx context.Context, s *stage) error {
		_, _, err := s.join(ctx, with)
		return err
	}
}

func largeFrames() func([]byte) bool {
	const header = 14
	return func(frame []byte) bool { return len(frame) > pathMTU+header }
}

func randomFrames() func([]byte) bool {
	return func([]byte) bool { return rand.Float64() < lossRate }
}

// wrongClock goes by the lease, which has the node's own time and is renewed every ten seconds.
func wrongClock(by time.Duration) func(context.Context, *stage) error {
	return func(ctx context.Context, s *stage) error {
		g, _, err := s.join(ctx, setup{clockError: by})
		if err != nil {
			return err
		}
		return g.await(ctx, "its clock to be right", func([]string) bool {
			lease, err := s.api.Kube().Leases(corev1.NamespaceNodeLease).Get(ctx, guestName, metav1.GetOptions{})
			return err == nil && lease.Spec.RenewTime != nil && time.Since(lease.Spec.RenewTime.Time).Abs() < 3*time.Minute
		})
	}
}

func lateStick(ctx context.Context, s *stage) error {
	g, err := s.boot(ctx, setup{needsStick: true})
	if err == nil {
		err = g.awaitLine(ctx, "it to ask for a credential", `^Problem: .*\[approval\]`)
	}
	if err != nil {
		return err
	}
	image, err := g.plugStick(ctx, time.Hour)
	if err == nil {
		_, err = g.awaitReady(ctx)
	}
	if err != nil {
		return err
	}
	return g.await(ctx, "its report on the stick", func([]string) bool {
		visits, _ := stick.Read(image) // It may be in mid-write.
		return len(visits) == 1 && visits[0].Name == guestName && visits[0].Stage == "Ready" && visits[0].Logs != ""
	})
}

func expiredToken(ctx context.Context, s *stage) error {
	g, err := s.boot(ctx, setup{needsStick: true})
	if err != nil {
		return err
	}
	if _, err := g.plugStick(ctx, time.Second); err != nil {
		return err
	}
	// A stick's signature ends with its token.
	if err := g.awaitLine(ctx, "it to say that the token has expired", `^Problem: (the token expired on .*\[token-expired\]|.*its signature expired on)`); err != nil {
		return err
	}
	if _, err = g.plugStick(ctx, time.Hour); err == nil {
		_, err = g.awaitReady(ctx)
	}
	return err
}

func secondNIC(ctx context.Context, s *stage) error {
	_, node, err := s.join(ctx, setup{secondNIC: true})
	if err != nil {
		return err
	}
	for _, entry := range node.Status.Addresses {
		if address, _ := netip.ParseAddr(entry.Address); entry.Type == corev1.NodeInternalIP && subnet.Contains(address) {
			return nil
		}
	}
	return failf("the node advertises %v, where its control plane cannot reach it", node.Status.Addresses)
}

func apiDown(ctx context.Context, s *stage) error {
	if err := s.stopControlPlane(); err != nil {
		return err
	}
	g, err := s.boot(ctx, setup{})
	if err == nil {
		err = g.awaitLine(ctx, "it to say that nothing answers", `^Problem: .*\[no-answer\]`)
	}
	if err != nil {
		return err
	}
	s.sayf("the control plane is switched on")
	if err = s.startControlPlane(); err == nil {
		err = s.awaitCluster(ctx)
	}
	if err == nil {
		_, err = g.awaitReady(ctx)
	}
	return err
}
