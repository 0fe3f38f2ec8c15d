package controlplane

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/firstboot/internal/controlplane/kubeadm"
	"imgbuild/firstboot/internal/host/systemd"
	"imgbuild/firstboot/internal/kubeapi"
	"imgbuild/internal/api/clusterkeys"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/sys/jsonfile"
	"imgbuild/internal/text/problem"
)

// nextAuthoritiesPath holds the clusterkeys.Authorities of an order until their files are in place. One file is
// written whole or not at all, and several are not.
const nextAuthoritiesPath = "/var/lib/imgbuild/next-authorities.json"

// setAuthorities leaves the rest to the loop, and to the next agent.
func (p port) setAuthorities(next clusterkeys.Authorities) error {
	if next.Digest() == p.authorities.Digest() {
		return nil
	}
	return fileio.KeepJSON(p.path(nextAuthoritiesPath), next, 0o600)
}

// restartForAuthorities ends this agent, since every server and client in it was made with the CAs of its start.
func (s *supervisor) restartForAuthorities(ctx context.Context) error {
	s.say("restarting with the cluster's new CAs")
	if err := s.endpoint.Yield(ctx); err != nil {
		return err
	}
	return s.units.Restart(ctx, systemd.AgentUnit)
}

// installAuthorities puts the files of an order in place, and has all certificates made again. It can be repeated.
func installAuthorities(ctx context.Context, root string, units units) error {
	var next clusterkeys.Authorities
	path := filepath.Join(root, nextAuthoritiesPath)
	if err := jsonfile.Read(path, &next); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return problem.Errorf("%s cannot be read", path).WithRemedy("remove it, and run 'imgbuild cluster rotate-ca' again")
	}
	if err := units.Stop(ctx, clusterstate.ControllerUnit); err != nil {
		return err
	}
	for _, file := range next.Files() {
		if _, err := fileio.Keep(filepath.Join(root, file.Path), file.Data, file.Mode); err != nil {
			return err
		}
	}
	machine, err := kubeadm.Open(root)
	if err != nil {
		return err
	}
	if err := machine.Outdate(); err != nil {
		return err
	}
	return fileio.Remove(path)
}

// publishAuthorities corrects the copies of the CAs that Kubernetes does not. They are also outdated after a restore.
func (p *pods) publishAuthorities(ctx context.Context) error {
	if !p.authorities.IsRotated() {
		return nil
	}
	// API servers only ever add to this ConfigMap, by which add-ons such as metrics-server know their callers.
	// One that still trusts the old CA adds that again, until its own turn.
	err := p.api.PatchConfigMap(ctx, metav1.NamespaceSystem, "extension-apiserver-authentication", kubeapi.ConfigMapChange{Data: map[string]string{
		"client-ca-file":               string(p.authorities.Cluster.Trusted),
		"requestheader-client-ca-file": string(p.authorities.FrontProxy.Trusted),
	}})
	if err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	return p.publishEndpoint(ctx)
}
