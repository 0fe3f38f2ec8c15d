package admin

import (
	"path"
	"slices"
	"strings"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/text/problem"
)

// Deletions are the operator's words on the objects that have left the directory.
type Deletions struct {
	// Named are objects of the guarded kinds that may go, as KIND/NAME or KIND/NAMESPACE/NAME.
	Named []string
	// KeepAll leaves every one in the cluster.
	KeepAll bool
}

// departures are the objects that the cluster has from the directory, and the directory no longer has.
type departures struct{ deleted, kept, guarded []clusterspec.ObjectName }

func flagValueOf(name clusterspec.ObjectName) string {
	return strings.ToLower(name.Kind) + "/" + path.Join(name.Namespace, name.Name)
}

func findDepartures(old, next clusterspec.Spec, words Deletions) (d departures, _ error) {
	unused := setOf(words.Named, strings.ToLower)
	for _, departure := range old.Departures(next) {
		name := departure.ObjectName
		switch word := strings.ToLower(flagValueOf(name)); {
		case unused[word]:
			delete(unused, word)
			d.deleted = append(d.deleted, name)
		case words.KeepAll:
			d.kept = append(d.kept, name)
		case departure.Guarded:
			d.guarded = append(d.guarded, name)
		default:
			d.deleted = append(d.deleted, name)
		}
	}
	if len(unused) > 0 {
		return d, problem.Errorf("--delete names %s, and no object of that spelling has left the directory since the last apply", list(unionOfKeys(unused, nil))).
			WithRemedy("write the kind in full, as 'imgbuild cluster apply --dry-run' does, or delete it with kubectl")
	}
	return d, checkNamespacesAreEmpty(d.deleted, next)
}

func checkNamespacesAreEmpty(deleted []clusterspec.ObjectName, next clusterspec.Spec) error {
	for name := range next.Objects() {
		if slices.Contains(deleted, clusterspec.ObjectName{APIVersion: "v1", Kind: "Namespace", Name: name.Namespace}) {
			return problem.Errorf("the namespace %s would take %s with it, which is still in the directory", name.Namespace, name).WithRemedy("remove that first")
		}
	}
	return nil
}

// removalsFor returns next's Removals. The earlier ones stay until the controller has carried them out, and a push is due anyway.
func (d departures) removalsFor(old, next clusterspec.Spec, earlierDone bool) []clusterspec.ObjectName {
	if earlierDone {
		return d.deleted
	}
	return append(old.RemovalsBeside(next), d.deleted...)
}

// describe adds to a plan what is deleted, which needs the operator's consent, and what stays.
func (d departures) describe(plan *Plan) {
	texts := func(names []clusterspec.ObjectName, text func(clusterspec.ObjectName) string) (all []string) {
		for _, name := range names {
			all = append(all, plain(text(name)))
		}
		return all
	}
	plan.Deletes = texts(d.deleted, clusterspec.ObjectName.String)
	if len(d.deleted) > 0 {
		plan.Disruptions = append(plan.Disruptions, "This deletes from the cluster: "+list(plan.Deletes)+". With --keep-removed, they stay.")
	}
	if len(d.kept) > 0 {
		plan.Notes = append(plan.Notes, "These stay in the cluster until you delete them with kubectl: "+some(texts(d.kept, clusterspec.ObjectName.String))+".")
	}
	if len(d.guarded) > 0 {
		plan.Notes = append(plan.Notes, "These may hold data, and stay in the cluster unless this apply names them with --delete: "+list(texts(d.guarded, flagValueOf))+".")
	}
}
