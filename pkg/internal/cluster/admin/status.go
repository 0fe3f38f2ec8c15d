package admin

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/memberapi"
	"imgbuild/internal/kube/kubeclient"
	"imgbuild/internal/kube/label"
	"imgbuild/internal/kube/skew"
	"imgbuild/internal/stack"
	"imgbuild/pkg/internal/cluster/client"
	"imgbuild/pkg/nodeconfig"
)

// expiryWarning is how long before its end a certificate counts as a problem.
const expiryWarning = 30 * 24 * time.Hour

// Status is the cluster at one moment. What could not be asked is empty.
type Status struct {
	Server string `json:"server"`
	// APIProblem says why the API could not be read.
	APIProblem string `json:"apiProblem,omitempty"`
	// APIStatus is the HTTP status of that failure, and zero if there was no answer.
	APIStatus     int                    `json:"apiStatus,omitempty"`
	Nodes         []Node                 `json:"nodes"`
	ControlPlanes []ControlPlane         `json:"controlPlanes"`
	Etcd          []memberapi.EtcdMember `json:"etcd"`
	// Certificates are the CA's and the admin's own. Each control plane lists its own.
	Certificates []memberapi.Certificate `json:"certificates"`
	FleetKeys    []FleetKey              `json:"fleetKeys"`
	// Users are the valid credentials of people.
	Users   []clusterstate.Credential `json:"users,omitempty"`
	Waiting []Machine                 `json:"waiting"`
	// Backups has the last good one of each control plane.
	Backups []LastBackup `json:"backups,omitempty"`
	// Problems has a sentence for each thing that needs an operator.
	Problems []string `json:"problems"`
	Notes    []string `json:"notes,omitempty"`
}

// Node is what a Node says of itself.
type Node struct {
	Name           string          `json:"name"`
	Ready          bool            `json:"ready"`
	Cordoned       bool            `json:"cordoned,omitempty"`
	Role           nodeconfig.Role `json:"role"`
	Address        string          `json:"address"`
	KubeletVersion string          `json:"kubeletVersion"`
	ImageVersion   string          `json:"imageVersion,omitempty"`
	KubeletProblem string          `json:"kubeletProblem,omitempty"`
	NetworkProblem string          `json:"networkProblem,omitempty"`
	// Settings is how far it is with those of cluster.toml, its pool and its row.
	Settings clusterstate.Standing `json:"settings,omitempty"`
}

// FleetKey is a fleet key that the cluster knows.
type FleetKey struct {
	ID      string `json:"id"`
	Revoked bool   `json:"revoked"`
	// Machines counts the present workers that came with it.
	Machines int `json:"machines"`
}

// Status asks the API and every control plane, and reports whatever answers.
func (f *Fleet) Status(ctx context.Context) Status {
	s := Status{Server: f.api.Server(), Nodes: []Node{}, FleetKeys: []FleetKey{}, Problems: []string{}}
	c, err := f.quickListing(ctx)
	if err != nil {
		s.APIProblem = plain(err.Error())
	}
	if refusal, answered := errors.AsType[client.Refusal](err); answered {
		s.APIStatus = refusal.Status
	}
	s.Waiting = slices.DeleteFunc(c.listWaiting(), func(m Machine) bool { return m.State != Waiting })
	s.ControlPlanes = append([]ControlPlane{}, f.findControlPlanes(ctx, c)...)
	s.Etcd = append([]memberapi.EtcdMember{}, etcdMembers(s.ControlPlanes)...)
	if f.members == nil {
		s.Notes = append(s.Notes, "Control planes and etcd are left out, as "+errNoCertificate.Error()+".")
	}
	for _, ca := range f.api.CAs() {
		s.Certificates = append(s.Certificates, memberapi.Certificate{Name: "cluster CA", Expires: ca.NotAfter})
	}
	s.checkHealth(c)
	s.checkControlPlanes(c)
	s.checkCertificates(time.Now())
	if own := f.api.Certificate(); own != nil {
		s.addOwnCertificate(own)
	}
	f.checkRotation(&s)
	if err == nil {
		s.addListing(c)
		f.keepRecoveryCodes(c)
		s.checkVersions(time.Now())
		f.checkSetups(ctx, &s, c)
		s.checkBackups(c, time.Now())
		f.checkManifests(ctx, &s, c)
		f.checkDNS(ctx, &s)
		f.checkEncryption(ctx, &s, c)
		f.checkAddOns(ctx, &s, c)
		f.Users().checkAccess(ctx, &s, c)
	}
	return s
}

func (s *Status) problem(format string, args ...any) {
	s.Problems = append(s.Problems, plain(fmt.Sprintf(format, args...)))
}

func (s *Status) addListing(c listing) {
	for _, name := range unionOfKeys(c.nodes, nil) {
		node := describeNode(c.nodes[name], c.role(name))
		s.Nodes = append(s.Nodes, node)
		settings, reports := settingsReport(c.nodes[name])
		if reports && settings.Revision != c.nodes[name].Annotations[clusterstate.SettingsAnnotation] {
			s.Notes = append(s.Notes, plain(name+" does not have the latest node settings yet."))
		}
		for _, problem := range []string{whyNotReady(c.nodes[name]), node.KubeletProblem, node.NetworkProblem, settings.Problem} {
			if problem != "" {
				s.problem("%s: %s", name, problem)
			}
		}
		report, _ := clusterstate.Decode[clusterstate.NodeRelease](c.nodes[name].Annotations[clusterstate.ReleaseAnnotation]) // It may have none.
		if rejection, found := report.LastRejection(); found && !rejection.ByOperator {
			s.Notes = append(s.Notes, plain(name+": "+rejection.String()+"."))
		}
	}
	for _, id := range keyIDs(c.spec.FleetKeys) {
		s.FleetKeys = append(s.FleetKeys, FleetKey{id, c.ledger.Holds(clusterstate.Subject{FleetKey: id}), len(c.admittedByKey(id))})
	}
	s.Problems = append(s.Problems, c.damaged...)
	if err := c.spec.usable(); err != nil {
		s.problem("%v", err)
	}
}

func describeNode(node corev1.Node, role nodeconfig.Role) Node {
	return Node{
		Name: node.Name, Ready: kubeclient.IsReady(node), Cordoned: node.Spec.Unschedulable, Role: role, Address: addressOf(node),
		KubeletVersion: plain(node.Status.NodeInfo.KubeletVersion),
		ImageVersion:   plain(node.Labels[label.ImagePrefix+"version"]),
		KubeletProblem: plain(node.Annotations[clusterstate.KubeletProblemAnnotation]),
		NetworkProblem: plain(node.Annotations[clusterstate.NetworkProblemAnnotation]),
	}
}

func whyNotReady(node corev1.Node) string {
	if kubeclient.IsReady(node) {
		return ""
	}
	if said := cmp.Or(node.Annotations[clusterstate.DiagnosisAnnotation], kubeclient.ReadyCondition(node).Message); said != "" {
		return "it is not Ready: " + said
	}
	return "it is not Ready"
}

func (s *Status) checkControlPlanes(c listing) {
	digest := c.spec.Digest()
	for _, member := range s.ControlPlanes {
		switch {
		case !member.Serving:
			s.problem("%s: %s", member.Name, cmp.Or(member.Unreachable, member.Message, "its API server does not serve"))
		case member.SpecProblem != "":
			s.problem("%s: %s", member.Name, member.SpecProblem)
		case c.spec.usable() == nil && member.SpecDigest != digest:
			s.Notes = append(s.Notes, member.Name+" has not taken up the latest settings yet.")
		}
	}
	if len(s.Etcd) > 0 && len(s.Etcd)%2 == 0 {
		s.Notes = append(s.Notes, fmt.Sprintf("etcd has %d members, and so outlasts no more failures than with %d.", len(s.Etcd), len(s.Etcd)-1))
	}
}

// checkVersions names each Kubernetes that upstream has ended, and nodes that are too far apart.
func (s *Status) checkVersions(now time.Time) {
	byRole := map[nodeconfig.Role][]skew.Node{}
	for _, node := range s.Nodes {
		byRole[node.Role] = append(byRole[node.Role], skew.Node{Name: node.Name, Version: node.KubeletVersion})
		notice := stack.EndNotice(node.KubeletVersion, now)
		if note := notice + ": see 'imgbuild upgrade plan'."; notice != "" && !slices.Contains(s.Notes, note) {
			s.Notes = append(s.Notes, note)
		}
	}
	if err := skew.Check(byRole[nodeconfig.ControlPlane], byRole[nodeconfig.Worker]); err != nil {
		s.problem("%s", strings.ReplaceAll(err.Error(), " would have ", " has "))
	}
}

func (s *Status) checkCertificates(now time.Time) {
	s.checkExpiry(now, "", s.Certificates...)
	for _, member := range s.ControlPlanes {
		s.checkExpiry(now, member.Name+": ", member.Certificates...)
	}
}

// addOwnCertificate does not warn of a certificate that was made to be short-lived.
func (s *Status) addOwnCertificate(own *x509.Certificate) {
	certificate := memberapi.Certificate{Name: "your kubeconfig", Expires: own.NotAfter}
	s.Certificates = append(s.Certificates, certificate)
	if own.NotAfter.Sub(own.NotBefore) > 2*expiryWarning {
		s.checkExpiry(time.Now(), "", certificate)
	}
}

func (s *Status) checkExpiry(now time.Time, owner string, certificates ...memberapi.Certificate) {
	for _, certificate := range certificates {
		switch left := certificate.Expires.Sub(now); {
		case left <= 0:
			s.problem("%s%s: the certificate expired on %s", owner, certificate.Name, certificate.Expires.Format(time.DateOnly))
		case left < expiryWarning:
			s.problem("%s%s: the certificate expires on %s", owner, certificate.Name, certificate.Expires.Format(time.DateOnly))
		}
	}
}

func (f *Fleet) checkManifests(ctx context.Context, s *Status, c listing) {
	if c.spec.usable() != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, quickTimeout)
	defer cancel()
	switch applied, err := getRecord[clusterstate.Applied](ctx, f, clusterstate.AppliedName); {
	case err != nil:
		s.problem("%v", err)
	case applied.SpecDigest != c.spec.Digest():
		s.Notes = append(s.Notes, "The controller has not applied the latest manifests yet.")
	default:
		s.Problems = append(s.Problems, plainAll(applied.Problems)...)
	}
}
