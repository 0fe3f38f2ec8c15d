package lab

import (
	"context"
	"crypto/ed25519"
	_ "embed"
	"encoding/pem"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/crypto/ssh"

	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/sys/command"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/blueprint"
	"imgbuild/pkg/internal/build"
	"imgbuild/pkg/internal/cluster/clusterdir"
	"imgbuild/pkg/internal/cluster/inventory"
	"imgbuild/pkg/internal/image/personalize"
	"imgbuild/pkg/internal/vm"
	"imgbuild/pkg/internal/vm/baseimage"
	"imgbuild/pkg/nodeconfig"
)

var roles = []nodeconfig.Role{nodeconfig.ControlPlane, nodeconfig.Worker}

// networkFile gives a machine its address where the provider has no DHCP server.
//
//go:embed lab.network
var networkFile string

// checkFiles reads all of the user's files that are still needed, and returns the images by role.
func (l *Lab) checkFiles() (map[nodeconfig.Role]string, error) {
	var problems problem.List
	_, err := personalize.Load(personalize.Options{Configs: l.state.Configs, Labels: l.state.Labels})
	problems.Add(err)
	problems.Add(checkSite(l.state.Cluster))
	given := map[nodeconfig.Role]string{}
	if len(l.state.Copies) == len(roles) {
		return given, problems.Err()
	}
	bp, err := blueprint.Load(nodeconfig.Worker, l.state.Blueprint)
	problems.Add(err)
	if err == nil && bp.Network.Address != "" {
		file, line := bp.Where("network.address", "")
		problems.Add(problem.Problem{File: file, Line: line, Field: "network.address", Cause: "a lab's machines cannot share one address", Remedy: "leave it out"})
	}
	for _, path := range l.state.Images {
		image, err := baseimage.Open(path, formats[l.state.Provider]...)
		if role := image.Info.Image.Role; err == nil && given[role] != "" {
			err = problem.Errorf("%s and %s both have the role %s", given[role], path, role).WithRemedy("give one image for each role")
		} else if err == nil {
			given[role] = path
		}
		problems.Add(err)
	}
	return given, problems.Err()
}

// makeImages builds or copies those that the lab lacks.
func (l *Lab) makeImages(ctx context.Context, given map[nodeconfig.Role]string) error {
	if len(l.state.Copies) == len(roles) {
		return nil
	}
	if err := errors.Join(os.RemoveAll(l.path(imagesDir)), os.MkdirAll(l.path(imagesDir), 0o700)); err != nil {
		return err
	}
	copies := map[nodeconfig.Role]vm.Image{}
	for _, role := range roles {
		path, err := l.makeImage(ctx, role, given[role])
		if err != nil {
			return err
		}
		image, err := baseimage.Open(path, formats[l.state.Provider]...)
		if err != nil {
			return err
		}
		image.ID = fmt.Sprintf("%s-%d", role, time.Now().Unix()) // The copy never changes, so it needs no digest.
		copies[role] = image.Image
	}
	l.state.Copies = copies
	return l.save()
}

func (l *Lab) makeImage(ctx context.Context, role nodeconfig.Role, given string) (string, error) {
	format := formats[l.state.Provider][0]
	if given == "" {
		return build.Blank(ctx, l.source(role), format, l.path(imagesDir), l.progress)
	}
	path := l.path(imagesDir, string(role)+filepath.Ext(given))
	return path, command.Run(ctx, "cp", "--reflink=auto", "--dereference", "--no-target-directory", "--", given, path)
}

// makeKeys makes what is missing of the SSH key and the cluster directory.
func (l *Lab) makeKeys() error {
	if _, err := os.Stat(l.path(keyFile + ".pub")); err != nil {
		if err := writeSSHKey(l.path(keyFile)); err != nil {
			return err
		}
	}
	if _, err := os.Stat(l.path(clusterDir)); err == nil {
		return nil
	}
	// It takes its name once it is whole.
	partial := l.path(clusterDir + ".partial")
	given := nodeconfig.Cluster{Name: l.owner.Name, Endpoint: l.address(endpointHost).String()}
	if l.state.Cluster != "" {
		site, err := clusterdir.Open(l.state.Cluster)
		if err != nil {
			return err
		}
		given = clusterdir.TrialSettings(site, given)
	}
	settings, err := clusterdir.NewSettings(partial, given)
	if err = errors.Join(err, os.RemoveAll(partial)); err != nil {
		return err
	}
	if _, err := clusterdir.InitWith(partial, settings, clusterdir.Options{Schedulable: l.state.Workers == 0}); err != nil {
		return err
	}
	rows := "name,role,address\n"
	for _, s := range l.plans(0) {
		rows += fmt.Sprintf("%s,%s,%s\n", s.Name, s.role, netip.PrefixFrom(s.Address, l.state.Subnet.Bits()))
	}
	if err := atomicfile.Write(filepath.Join(partial, inventory.CSVName), []byte(rows), 0o644); err != nil {
		return err
	}
	if l.state.Cluster != "" {
		if err := clusterdir.TrySite(partial, l.state.Cluster); err != nil {
			return err
		}
	}
	return os.Rename(partial, l.path(clusterDir))
}

func writeSSHKey(path string) error {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	block, blockErr := ssh.MarshalPrivateKey(private, "")
	line, lineErr := ssh.NewPublicKey(public)
	if err := errors.Join(blockErr, lineErr); err != nil {
		return err
	}
	if err := atomicfile.Write(path, pem.EncodeToMemory(block), 0o600); err != nil {
		return err
	}
	return atomicfile.Write(path+".pub", ssh.MarshalAuthorizedKey(line), 0o644)
}

// withConfigs gives each machinePlan its Ignition config.
func (l *Lab) withConfigs(plans []machinePlan) error {
	shared, err := personalize.Load(personalize.Options{Cluster: l.path(clusterDir), Configs: l.state.Configs,
		Labels: l.state.Labels, SSHKeys: []string{l.path(keyFile + ".pub")}})
	if err != nil {
		return err
	}
	for i, s := range plans {
		var files []clusterdir.File
		if !l.state.usesLibvirt() {
			text := fmt.Appendf(nil, networkFile, s.MAC, netip.PrefixFrom(s.Address, l.state.Subnet.Bits()))
			files = append(files, clusterdir.File{Path: "/etc/systemd/network/10-imgbuild-lab.network", Data: text, Mode: 0o644})
		}
		image, err := baseimage.Open(s.Image.Path, s.Image.Format)
		if err == nil {
			plans[i].Ignition, err = image.Overlay(shared.ForMachine(s.Name, files...))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
