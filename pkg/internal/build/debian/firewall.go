package debian

import (
	"bytes"
	"context"
	"errors"
	"text/template"

	"imgbuild/pkg/blueprint"
	"imgbuild/pkg/nodeconfig"
)

func setFirewall(ctx context.Context, firewall *blueprint.Firewall, role nodeconfig.Role) error {
	if firewall == nil {
		return nil
	}
	var rules bytes.Buffer
	err := template.Must(template.ParseFS(sources, "files/nftables.conf.tmpl")).Execute(&rules, struct {
		ControlPlane bool
		Ports        []blueprint.PortRange
	}{role == nodeconfig.ControlPlane, firewall.OpenPorts()})
	if err != nil {
		return err
	}
	return errors.Join(writeInTree("/etc/nftables.conf", rules.Bytes(), 0o755), systemctl(ctx, "enable", "nftables.service"))
}
