package controlplane

import (
	"cmp"
	"context"
	"net/netip"
	"strings"

	"imgbuild/firstboot/internal/controlplane/kubeadm"
	"imgbuild/firstboot/internal/host/address"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/text/problem"
)

var errLive = problem.New("a live system keeps nothing, so it cannot be one of several control planes", "use a raw or qcow2 image")

// rowIn returns the machine's row, which for a lone control plane may have only a name. One
// that has held data keeps its name, which is in etcd and in its certificates.
func (s *supervisor) rowIn(spec spec) (clusterspec.Row, error) {
	row, found := spec.Inventory.Match(s.options.Hardware, s.options.Name)
	if s.record.HeldData {
		row, found = spec.Inventory.Named(s.name)
	}
	switch {
	case spec.several() && s.options.Live:
		return row, errLive
	case found:
		return row, nil
	case s.record.HeldData && spec.several():
		return row, waiting(problem.Errorf("%s is a control plane under that name, and the inventory lists only %s", s.name, strings.Join(spec.names(), ", ")).
			WithRemedy("list it as %s, and run 'imgbuild cluster apply'", s.name))
	case s.record.HeldData:
		return clusterspec.Row{Name: s.name}, nil
	case spec.several():
		return row, waiting(problem.Errorf("is none of the inventory's control planes (%s)", strings.Join(spec.names(), ", ")).
			WithRemedy("put its serial number (%s) or a MAC (%s) into its row, then run 'imgbuild cluster apply' or, before there is a "+
				"cluster, build the image again", cmp.Or(s.options.Hardware.Serial, "it has none"), cmp.Or(strings.Join(s.options.Hardware.MACs, ", "), "it has none")))
	}
	return clusterspec.Row{Name: s.options.Name}, nil
}

// takePlace gives the machine its name and its address, and a lone one the endpoint too.
func (s *supervisor) takePlace(ctx context.Context) error {
	row, err := s.rowIn(s.spec)
	if err != nil {
		return err
	}
	s.update(func() { s.name = row.Name })
	if s.spec.several() {
		if err := s.endpoint.Disown(); err != nil {
			return err
		}
	}
	own, err := s.takeAddress(ctx, row)
	if err == nil && !s.spec.several() {
		err = s.takeEndpoint(ctx, own)
	}
	if err != nil {
		return err
	}
	s.own = own
	if s.up || s.adopted == s.name+s.spec.digest {
		return nil
	}
	if err := s.options.Adopt(s.name, s.spec.Spec); err != nil {
		return err
	}
	s.adopted = s.name + s.spec.digest
	return nil
}

// takeEndpoint looks for another holder of an mDNS name first, since afterwards the name leads here.
func (s *supervisor) takeEndpoint(ctx context.Context, own netip.Addr) error {
	if s.spec.UsesMDNS() && !s.record.HeldData && !s.endpoint.Answers() {
		if holders := s.ask(ctx, []string{s.spec.EndpointHost()}); len(holders.answers) > 0 {
			return endpointTaken(holders.answers[0].Name, s.spec)
		}
	}
	return s.endpoint.Own(ctx, s.spec.Spec, own, s.spec.pods)
}

func (s *supervisor) takeAddress(ctx context.Context, row clusterspec.Row) (netip.Addr, error) {
	virtual, ours := s.spec.VirtualIP()
	if row.Address.IsValid() && (!ours || row.Address.Addr() != virtual) {
		return row.Address.Addr(), s.holder.Hold(ctx, row.Address, s.spec.pods)
	}
	err := s.holder.Drop()
	if ours || err != nil {
		return virtual, err
	}
	// The link is chosen once a boot, so that a loose cable does not move the control plane. A new lease does.
	if !s.main.IsValid() {
		if s.main, err = address.Main(ctx, s.spec.pods, s.options.NodeCIDR); err != nil {
			return s.main, err
		}
		if link, err := address.LinkWith(s.main); err == nil {
			s.mainLink = link.Index
		}
	} else if !address.IsLocal(s.main) {
		s.main = cmp.Or(address.OnLink(s.mainLink, s.spec.pods, s.options.NodeCIDR), s.main)
	}
	return s.main, err
}

// settings describe the machine with a Tuning. It must have taken its place.
func (s *supervisor) settings(tuning kubeadm.Tuning) kubeadm.Settings {
	return kubeadm.Settings{
		Name: s.name, Local: s.local(), Cluster: s.spec.Cluster, Image: s.image,
		Several: s.spec.several(), Etcd: s.record.Etcd, Tuning: tuning,
	}
}

// proven returns the settings that are known to come up.
func (s *supervisor) proven() kubeadm.Settings {
	return s.settings(*cmp.Or(s.record.Good, &kubeadm.Tuning{}))
}

func (s *supervisor) local() netip.AddrPort { return netip.AddrPortFrom(s.own, s.spec.port) }

func endpointTaken(by string, spec spec) error {
	return problem.Errorf("another machine (%s) already has the cluster's endpoint %s", by, spec.EndpointHost()).
		WithRemedy("switch it off, or to add control planes list them all in the inventory and run 'imgbuild cluster apply'")
}
