package controlplane

import (
	"cmp"
	"context"
	"fmt"

	"imgbuild/firstboot/internal/controlplane/etcd"
	"imgbuild/firstboot/internal/controlplane/kubeadm"
	"imgbuild/firstboot/internal/controlplane/preflight"
	"imgbuild/internal/api/clusterkeys"
	"imgbuild/internal/api/clustertls"
	"imgbuild/internal/kube/skew"
	"imgbuild/internal/stack"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/nodeconfig"
)

// Preflight fails unless the static pods of image could take over from those that run. It changes nothing.
// A preflight.Rejection is an error that another try would only repeat.
func Preflight(ctx context.Context, image nodeconfig.Image, say func(string)) error {
	client, err := connectEtcd("/")
	if err != nil {
		return err
	}
	if err := checkEtcdMembers(ctx, client, image.EtcdTag); err != nil {
		return err
	}
	machine, err := kubeadm.Open("/")
	if err != nil {
		return err
	}
	name, local, placeErr := machine.Place()
	current, specErr := currentSpec()
	r, recordErr := loadRecord(recordPath, etcd.DataDir)
	authority, authorityErr := clustertls.LoadAuthority(clustertls.PKIDir)
	keyring, keyringErr := clusterkeys.ReadKeyring(clusterkeys.KeyringPath)
	if err := cmp.Or(placeErr, specErr, recordErr, authorityErr, keyringErr); err != nil {
		return err
	}
	admin, err := authority.Issue(userName, clustertls.Masters)
	if err != nil {
		return err
	}
	return preflight.Check{
		Machine: machine, Etcd: client, Admin: admin, CA: authority.Certificate(), Say: say,
		Settings: kubeadm.Settings{
			Name: name, Local: local, Cluster: current.Cluster, Image: image, Several: current.several(), Etcd: r.Etcd,
			Tuning: *cmp.Or(r.Good, &kubeadm.Tuning{}), Keyring: keyring, Rotated: fileio.Exists(clusterkeys.SigningCAPath),
		},
	}.Run(ctx)
}

// checkEtcdMembers fails unless etcd allows that version beside every member. A member that is down counts
// only if the version is a new minor one.
func checkEtcdMembers(ctx context.Context, client etcdClient, version string) error {
	own, err := client.Version(ctx, etcd.Local)
	if err != nil || skew.MinorOf(own) == skew.MinorOf(version) {
		return err
	}
	list, err := client.KnownMembers(ctx, etcd.Local)
	if err != nil {
		return err
	}
	for _, member := range list.Members {
		theirs, err := client.Version(ctx, member.Address())
		if err != nil {
			return problem.Errorf("etcd can go to %s only while every member answers, and %s does not", skew.MinorOf(version), member.Name).
				WithRemedy("start or remove that first")
		}
		if err := stack.CheckEtcdStep(theirs, version); err != nil {
			return preflight.Reject(fmt.Errorf("%s is in the way: %w", member.Name, err))
		}
	}
	return nil
}
