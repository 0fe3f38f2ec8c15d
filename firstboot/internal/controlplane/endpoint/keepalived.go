package endpoint

import (
	"bytes"
	"context"
	_ "embed"
	"net/netip"
	"text/template"

	"imgbuild/firstboot/internal/host/address"
	"imgbuild/firstboot/internal/host/systemd"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/sys/fileio"
)

const (
	keepalivedUnit = "imgbuild-keepalived.service"
	// keepalivedPath exists from just before keepalived starts until it has stopped.
	keepalivedPath = "/run/imgbuild/keepalived.conf"
)

//go:embed keepalived.conf.tmpl
var keepalivedTemplate string

// vrrp is what the template reads.
type vrrp struct {
	Address            netip.Addr
	Local              netip.AddrPort
	Link, AddressLink  string
	RouterID, Priority int
	Peers              []netip.Addr
	linkIndex          int
}

func newVRRP(virtual netip.Addr, local netip.AddrPort, listed []clusterspec.Row) vrrp {
	v := vrrp{Address: virtual, Local: local, RouterID: max(1, int(virtual.As16()[15]))}
	for i, row := range listed {
		if row.Address.Addr() == local.Addr() {
			// Distinct priorities keep two from taking over in the same instant.
			v.Priority = max(1, 200-40*i)
		} else {
			v.Peers = append(v.Peers, row.Address.Addr())
		}
	}
	return v
}

func (v vrrp) text() ([]byte, error) {
	var text bytes.Buffer
	parsed, err := template.New("").Parse(keepalivedTemplate)
	if err == nil {
		err = parsed.Execute(&text, v)
	}
	return text.Bytes(), err
}

func startKeepalived(ctx context.Context, v vrrp, pods netip.Prefix) error {
	own, err := address.Place(ctx, alone(v.Local.Addr()), pods)
	if err != nil {
		return err
	}
	virtual, err := address.Place(ctx, alone(v.Address), pods)
	if err != nil {
		return err
	}
	v.Link, v.AddressLink = own.Link(), virtual.Link()
	text, err := v.text()
	if err != nil {
		return err
	}
	// One that runs as it should is left alone when the agent restarts.
	if fileio.Text(keepalivedPath) != string(bytes.TrimSpace(text)) {
		if err := stopKeepalived(ctx); err != nil {
			return err
		}
		if err := address.Release(v.Address); err != nil {
			return err
		}
		if _, err := fileio.Keep(keepalivedPath, text, 0o644); err != nil {
			return err
		}
	}
	return systemd.Manager{}.Start(ctx, keepalivedUnit)
}

// stopKeepalived has it give up the address, and tell its peers to take over at once.
func stopKeepalived(ctx context.Context) error {
	if !fileio.Exists(keepalivedPath) {
		return nil
	}
	if err := (systemd.Manager{}).Stop(ctx, keepalivedUnit); err != nil {
		return err
	}
	return fileio.Remove(keepalivedPath)
}
