package admin

import (
	"cmp"
	"context"
	"crypto/x509/pkix"
	"regexp"
	"slices"
	"strings"
	"time"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/clustertls"
	"imgbuild/internal/kube/records"
	"imgbuild/internal/text/problem"
)

// Role is what a person's credential may do.
type Role string

// The roles.
const (
	View  Role = "view"
	Edit  Role = "edit"
	Admin Role = "admin"
)

var groupsOfRole = map[Role][]string{
	View:  {clusterstate.Viewers},
	Edit:  {clusterstate.Viewers, clusterstate.Editors},
	Admin: {clustertls.Admins},
}

// ParseRole reads a role as a user writes it.
func ParseRole(text string) (Role, error) {
	if role := Role(strings.ToLower(text)); groupsOfRole[role] != nil {
		return role, nil
	}
	return "", problem.Errorf("%.80q is not a role", text).WithRemedy("use view, edit or admin")
}

// userName has no colon, so it cannot be the name of a node or a service account.
var userName = regexp.MustCompile(`^[a-z0-9][a-z0-9._@+-]{0,63}$`)

// ParseUser returns a name in lower case, so that no other spelling escapes a revocation.
func ParseUser(text string) (string, error) {
	name := strings.ToLower(strings.TrimSpace(text))
	switch {
	case !userName.MatchString(name):
		return "", problem.Errorf("%.80q is not a user's name", text).WithRemedy("use up to 64 of a-z, 0-9 and . _ @ + -, as in ana@example.com")
	case name == "kubernetes-admin":
		return "", problem.New(name+" is the user of the directory's own kubeconfig", "choose another name; 'imgbuild cluster rotate-admin' ends that one")
	case strings.HasPrefix(name, "imgbuild-"), strings.HasPrefix(name, "kube-"):
		return "", problem.New("names that start with imgbuild- or kube- are the cluster's own", "choose another name")
	}
	return name, nil
}

// Users gives people credentials, and ends them.
type Users struct{ *Fleet }

// Users returns the part that gives people credentials.
func (f *Fleet) Users() Users { return Users{f} }

// Issued is a new credential.
type Issued struct {
	Kubeconfig []byte
	Expires    time.Time
	Notes      []string
}

// Issue makes a kubeconfig for one person.
func (u Users) Issue(ctx context.Context, name string, role Role, life time.Duration) (issued Issued, err error) {
	c, _, err := u.prepare(ctx)
	if err != nil {
		return issued, err
	}
	user := c.ledger.UserNamed(name)
	subject := pkix.Name{CommonName: name, Organization: append([]string{user.Group()}, groupsOfRole[role]...)}
	if issued.Kubeconfig, issued.Expires, err = u.api.IssueKubeconfig(ctx, c.spec.Cluster.Name, subject, life); err != nil {
		return Issued{}, err
	}
	if role == Edit && c.spec.PodSecurity == "" {
		issued.Notes = append(issued.Notes, `Until cluster.toml has pod_security = "baseline", an editor's pod can read the CA key on a control plane.`)
	}
	err = records.Edit(ctx, u.kube, clusterstate.UsersName, func(stored *records.Stored[clusterstate.Users]) error {
		credentials := withCredential(stored.Record.Credentials, clusterstate.Credential{User: user, Role: string(role), Expires: issued.Expires})
		stored.Record = clusterstate.Users{Version: clusterstate.Version, Credentials: validCredentials(credentials, c.ledger)}
		return nil
	})
	return issued, u.api.Explain(err)
}

// prepare fails on a cluster that could not revoke a user.
func (u Users) prepare(ctx context.Context) (listing, []ControlPlane, error) {
	c, err := u.Access().mergedListing(ctx)
	if err != nil {
		return c, nil, err
	}
	controlPlanes := u.findControlPlanes(ctx, c)
	if behind := withoutAccessLimits(controlPlanes); len(behind) > 0 {
		return c, nil, problem.Errorf("the release on %s knows no users", some(behind)).WithRemedy("upgrade the control planes first")
	}
	outline, err := getRecord[clusterstate.Outline](ctx, u.Fleet, clusterstate.OutlineName)
	if err == nil && outline.Version == 0 {
		err = problem.New("the cluster has no roles yet", "if it is still starting, try again in a minute; otherwise upgrade its control planes")
	}
	return c, controlPlanes, err
}

func withoutAccessLimits(controlPlanes []ControlPlane) []string {
	return namesOf(filterControlPlanes(controlPlanes, func(c ControlPlane) bool { return c.answers() && !c.LimitsAccess }))
}

// withCredential keeps, for each user and role, the one that lasts longest.
func withCredential(all []clusterstate.Credential, added clusterstate.Credential) []clusterstate.Credential {
	all = append(slices.Clone(all), added)
	slices.SortFunc(all, func(a, b clusterstate.Credential) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Generation, b.Generation), cmp.Compare(a.Role, b.Role), b.Expires.Compare(a.Expires))
	})
	return slices.CompactFunc(all, func(a, b clusterstate.Credential) bool { return a.User == b.User && a.Role == b.Role })
}

func validCredentials(all []clusterstate.Credential, ledger clusterstate.Revocations) []clusterstate.Credential {
	return slices.DeleteFunc(all, func(c clusterstate.Credential) bool { return c.Expires.Before(now()) || ledger.HoldsUser(c.Group()) })
}

func (u Users) list(ctx context.Context, ledger clusterstate.Revocations) ([]clusterstate.Credential, error) {
	stored, err := getRecord[clusterstate.Users](ctx, u.Fleet, clusterstate.UsersName)
	for i, credential := range stored.Credentials {
		stored.Credentials[i].Name, stored.Credentials[i].Role = plain(credential.Name), plain(credential.Role)
	}
	return validCredentials(stored.Credentials, ledger), err
}

// Revoke ends every credential of a name. A name without one on record is refused unless force is set, so
// that a typing error does not pass for a revocation.
func (u Users) Revoke(ctx context.Context, name string, force bool) (Outcome, error) {
	c, controlPlanes, err := u.prepare(ctx)
	if err != nil {
		return Outcome{}, err
	}
	valid, err := u.list(ctx, c.ledger)
	if err != nil {
		return Outcome{}, err
	}
	roles := map[Role]bool{}
	for _, credential := range valid {
		if credential.Name == name {
			roles[Role(credential.Role)] = true
		}
	}
	user := c.ledger.UserNamed(name)
	outcome := Outcome{Name: name, Changed: len(roles) > 0 || force}
	if !outcome.Changed && user.Generation == 0 {
		return outcome, problem.Errorf("%s has no valid credential on record", name).
			WithRemedy("'imgbuild cluster status' lists the users; if a restore has lost the record, give --force")
	}
	ledger := c.ledger
	if outcome.Changed {
		ledger = ledger.Merge(clusterstate.Revocations{Users: []clusterstate.RevokedUser{{User: user, Time: now()}}})
	}
	if err := u.editLedger(ctx, ledger.Merge); err != nil {
		return outcome, err
	}
	// An admin who revokes their own name is shut out before the control planes can confirm it.
	if own := u.api.Certificate(); own != nil && ledger.HoldsUser(own.Subject.Organization...) {
		return outcome, nil
	}
	if err := u.Access().deliverLedger(ctx, filterControlPlanes(controlPlanes, ControlPlane.answers), ledger); err != nil {
		return outcome, problem.Unfinishedf("the credentials of %s may still work (%w): run the command again", name, err)
	}
	outcome.Notes = silentNotes(controlPlanes)
	switch {
	case roles[Admin]:
		outcome.note("An admin could read every Secret and the CA key. If %s may have a copy, run 'imgbuild cluster rotate-ca'. If they may have changed the cluster, make a new one.", name)
	case roles[Edit]:
		outcome.note("An editor could read Secrets and make service account tokens. If you distrust what %s has done, change those.", name)
	}
	u.Access().noteMissingDirectory(&outcome)
	return outcome, nil
}

// checkAccess lists the users, and says what a cluster from an earlier release has yet to switch on.
func (u Users) checkAccess(ctx context.Context, s *Status, c listing) {
	ctx, cancel := context.WithTimeout(ctx, quickTimeout)
	defer cancel()
	var err error
	if s.Users, err = u.list(ctx, c.ledger); err != nil {
		s.problem("%v", err)
	}
	if _, own := c.spec.APIServer.Args[clusterspec.AdmissionFlag]; c.spec.usable() == nil && c.spec.PodSecurity == "" && !own {
		s.Notes = append(s.Notes, `Whoever may make a pod can read the CA key: set pod_security = "baseline" in cluster.toml.`)
	}
}
