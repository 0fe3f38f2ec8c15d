package admin

import (
	"context"
	"fmt"
	"slices"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/cluster/clusterdir"
)

// AdminRotation is what RotateAdmin has done. Certificates are named by their SHA-256.
type AdminRotation struct {
	Certificate string   `json:"certificate"`
	Revoked     []string `json:"revoked"`
	// ControlPlanes have confirmed that they deny the revoked certificates.
	ControlPlanes []string `json:"controlPlanes"`
	Notes         []string `json:"notes,omitempty"`
}

// RotateAdmin gives the directory a new admin credential, and revokes the earlier ones. It needs
// the CA key and a member port, and neither the old credential's rights nor the API. So it can
// be run again after any failure.
func (a Access) RotateAdmin(ctx context.Context) (AdminRotation, error) {
	old := a.api.Certificate()
	if old == nil {
		return AdminRotation{}, problem.Problem{File: a.directory.AdminPath(),
			Cause: "it has no certificate to revoke", Remedy: "restore it from your backup"}
	}
	admin, err := a.directory.NewAdmin()
	if err != nil {
		return AdminRotation{}, err
	}
	return New(admin.API, a.directory, a.progress).Access().rotateTo(ctx, admin, clusterstate.Fingerprint(old))
}

// rotateTo is for a connection that uses the new credential.
func (a Access) rotateTo(ctx context.Context, admin clusterdir.Admin, old string) (AdminRotation, error) {
	all, ledger, err := a.prepareRotation(ctx)
	if err != nil {
		return AdminRotation{}, fmt.Errorf("nothing was changed: %w", err)
	}
	members := filterControlPlanes(all, ControlPlane.answers)
	rotation := AdminRotation{Certificate: clusterstate.Fingerprint(admin.Certificate()), Revoked: adminsInUse(ledger, old),
		ControlPlanes: namesOf(members), Notes: silentNotes(all)}
	var revoked clusterstate.Revocations
	for _, fingerprint := range rotation.Revoked {
		entry := clusterstate.RevokedCertificate{SHA256: fingerprint, ReplacedBy: rotation.Certificate, Time: now()}
		revoked.Certificates = append(revoked.Certificates, entry)
	}
	ledger = ledger.Merge(revoked)

	// The ledger is saved first. Once the kubeconfig is replaced, nothing else names the old certificate.
	if err := a.saveLedger(ledger); err != nil {
		return AdminRotation{}, fmt.Errorf("nothing was changed: %w", err)
	}
	err = a.directory.SaveAdmin(admin)
	if err == nil {
		err = a.deliverLedger(ctx, members, ledger)
	}
	if err != nil {
		return rotation, problem.Unfinishedf("the old admin credential may still work (%w): run the command again", err)
	}

	ctx, cancel := context.WithTimeout(ctx, quickTimeout)
	defer cancel()
	if err := a.editLedger(ctx, noEdit); err != nil {
		const format = "The API has not taken the revocation (%v). The control planes copy it there themselves."
		rotation.Notes = append(rotation.Notes, plain(fmt.Sprintf(format, err)))
	}
	return rotation, nil
}

// prepareRotation returns the control planes and all revocations, if each that answers can deny a certificate.
func (a Access) prepareRotation(ctx context.Context) ([]ControlPlane, clusterstate.Revocations, error) {
	ledger, err := a.ownLedger()
	if err != nil {
		return nil, ledger, err
	}
	all, c, err := a.reachControlPlanes(ctx)
	if err != nil {
		return nil, ledger, err
	}
	members := filterControlPlanes(all, ControlPlane.answers)
	if err := a.deliverLedger(ctx, members, clusterstate.Revocations{Version: clusterstate.Version}); err != nil {
		return nil, ledger, err
	}
	ledger, err = a.gatherLedgers(ctx, members, ledger.Merge(c.ledger))
	return all, ledger, err
}

// adminsInUse returns own, and each certificate from an earlier rotation that still works. The
// directory's is not the newest if secrets/ is from a backup, or if a colleague has rotated.
func adminsInUse(ledger clusterstate.Revocations, own string) []string {
	fingerprints := []string{own}
	for _, entry := range ledger.Certificates {
		if next := entry.ReplacedBy; next != "" && !ledger.HoldsCertificate(next) && !slices.Contains(fingerprints, next) {
			fingerprints = append(fingerprints, next)
		}
	}
	return fingerprints
}
