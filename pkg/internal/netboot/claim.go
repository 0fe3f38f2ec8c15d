package netboot

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/netip"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	bootstraputil "k8s.io/cluster-bootstrap/token/util"

	"imgbuild/internal/api/netbootapi"
	"imgbuild/internal/api/sealing"
	"imgbuild/pkg/internal/cluster/admin"
	"imgbuild/pkg/internal/cluster/client"
	"imgbuild/pkg/internal/cluster/clusterdir"
	"imgbuild/pkg/internal/image"
	"imgbuild/pkg/internal/image/personalize"
	"imgbuild/pkg/internal/netboot/installs"
	"imgbuild/pkg/nodeconfig"
)

// tokenLife covers a machine that is switched off for the night between its installation and its
// first boot. The token is deleted as soon as the machine is Ready.
const tokenLife = 24 * time.Hour

func (s *server) claim(w http.ResponseWriter, r *http.Request) {
	claim, ok := readJSON[netbootapi.Claim](w, r)
	if !ok {
		return
	}
	if netbootapi.CheckKey(claim.Key) != nil {
		http.Error(w, "the key is no X25519 recipient of age", http.StatusBadRequest)
		return
	}
	claim.Hardware = hardwareOf(claim.Hardware.MACs, claim.Hardware.Serial)
	var role nodeconfig.Role
	served := s.images.withCommit(claim.Commit)
	if served != nil {
		role = served.info.Image.Role
	}
	answer, grant := s.fleet.Claim(claim, role, peerOf(r))
	if grant != nil {
		// A machine that hangs up asks again, and then gets this same order.
		sealed, err := s.makeOrder(context.WithoutCancel(r.Context()), grant, served, claim.Key)
		answer = netbootapi.Answer{Verdict: netbootapi.Go, Order: sealed}
		if err != nil {
			s.fleet.Withdraw(grant, err)
			answer = netbootapi.Answer{Verdict: netbootapi.Wait, Message: "the server cannot make this machine's config: see its status page"}
		}
	}
	if answer.Order != nil && s.sealingKey != nil {
		answer.Signature = sealing.Sign(s.sealingKey.Settings, sealing.ForOrder, answer.Order)
	}
	writeJSON(w, answer)
}

// makeOrder gives a control plane the cluster's keys, and a worker a token for its own name.
func (s *server) makeOrder(ctx context.Context, grant *installs.Grant, served *servedImage, key string) (sealed []byte, err error) {
	s.rendering <- struct{}{}
	defer func() { <-s.rendering }()
	s.deleteTokens(ctx, grant.StaleTokens)
	row := grant.Machine
	row.Address = netip.Prefix{} // There is DHCP, so the node can learn that from its cluster, and follow a change.
	own, err := s.site.ForRow(s.cluster.Dir(), row)
	if err != nil {
		return nil, err
	}
	if !grant.NeedsApproval && !s.options.TrustLAN && own.HoldsSecret() {
		return nil, errors.New("a Butane file of its row has gained a secret: it needs approval once the inventory has been read again")
	}
	var token client.Token
	if grant.Role == nodeconfig.ControlPlane {
		own = own.InCluster(s.cluster)
	} else {
		if own, err = s.asWorker(own); err != nil {
			return nil, err
		}
		if token, err = s.admit(ctx, grant); err != nil {
			return nil, err
		}
		own = own.WithFile(clusterdir.File{Path: nodeconfig.BootstrapKubeconfigPath, Data: token.Kubeconfig, Mode: 0o600})
	}
	defer func() {
		if err != nil && token.ID != "" {
			s.deleteTokens(ctx, []string{token.ID})
		}
	}()

	config, err := own.RenderFor(served.info, served.embedded)
	if err == nil && len(config.Ignition) > image.PartitionSize/2 { // A smaller one is sure to fit.
		err = image.Fits(image.Raw, config.Ignition)
	}
	if err != nil {
		return nil, err
	}
	grant.Order.Ignition = config.Ignition
	if sealed, err = grant.Order.Seal(key); err != nil {
		return nil, err
	}
	return sealed, s.fleet.Deliver(grant, sealed, token.ID)
}

// asWorker gives a site what --cluster would, but for the fleet key.
func (s *server) asWorker(site *personalize.Site) (*personalize.Site, error) {
	keys, err := s.cluster.ReleaseKeys()
	return site.Joining(s.cluster.Join(), nil).WithReleaseKeys(keys), err
}

func (s *server) admit(ctx context.Context, grant *installs.Grant) (client.Token, error) {
	if grant.Order.Replace {
		if err := admin.New(s.api, nil, io.Discard).Access().Reopen(ctx, grant.Name); err != nil {
			return client.Token{}, err
		}
	}
	return s.api.CreateToken(ctx, tokenLife, grant.Name)
}

// deleteTokens leaves those that it cannot delete to run out.
func (s *server) deleteTokens(ctx context.Context, ids []string) {
	for _, id := range ids {
		_ = s.api.Kube().Secrets(metav1.NamespaceSystem).Delete(ctx, bootstraputil.BootstrapTokenSecretName(id), metav1.DeleteOptions{})
	}
}
