package accounts

import (
	"maps"
	"slices"
	"strconv"
	"strings"
)

// files are the account files of a node or of a release.
type files struct{ users, groups, shadow, gshadow table }

// history is what a node remembers of its users, or of its groups.
type history struct {
	// Release is the account file of the release that the node last followed.
	Release string `json:"release"`
	// IDs has every name that the node has ever had, so that no ID moves or goes to another name.
	IDs numbers `json:"ids"`
	// Own names the accounts that the node had before a release brought them. No release removes them.
	Own []string `json:"own,omitempty"`
}

// state is the file at statePath.
type state struct {
	Users  history `json:"users"`
	Groups history `json:"groups"`
	// Reowned has the digests of the files in /etc that differ from the release's in nothing but their owner.
	Reowned map[string]string `json:"reowned,omitempty"`
}

// merge applies to the node's accounts what the release has changed since the last one, and updates s.
func (s *state) merge(node, release files) files {
	lastUsers, lastGroups := parseTable(s.Users.Release), parseTable(s.Groups.Release)
	usersReplaced := s.Users.learn(node.users, release.users)
	groupsReplaced := s.Groups.learn(node.groups, release.groups)

	// The same GID may be another group in each of the three, so primary groups are compared by name.
	nodeGIDs := node.groups.numbers()
	if usersReplaced {
		nodeGIDs = release.groups.numbers()
	} else if groupsReplaced {
		nodeGIDs = s.Groups.IDs
	}
	users := mergeTable(withGroupNames(lastUsers, lastGroups.numbers()), withGroupNames(node.users, nodeGIDs),
		withGroupNames(release.users, release.groups.numbers()), s.Users.Own, mergeUser)

	keptGroups := slices.Clone(s.Groups.Own)
	for _, user := range users {
		if _, ok := user.id(); ok {
			keptGroups = append(keptGroups, user[primaryGroupField])
		}
	}
	groups := mergeTable(lastGroups, node.groups, release.groups, keptGroups, mergeGroup)
	removed := func(name string) bool { return lastUsers.has(name) && !users.has(name) }
	for _, group := range groups {
		if _, ok := group.id(); ok {
			group[membersField] = strings.Join(slices.DeleteFunc(group.members(), removed), ",")
		}
	}

	s.Users.assignIDs(users, release.users)
	s.Groups.assignIDs(groups, release.groups)
	for _, user := range users {
		if _, ok := user.id(); !ok {
			continue
		}
		if gid, named := s.Groups.IDs[user[primaryGroupField]]; named {
			user[primaryGroupField] = strconv.Itoa(gid)
		}
	}
	s.Users.Release, s.Groups.Release = release.users.String(), release.groups.String()
	return files{users, groups, mergeShadow(users, node.shadow, release.shadow), mergeGShadow(groups, node.gshadow, release.gshadow)}
}

// learn notes the node's own accounts and IDs. It reports whether ostree has replaced the node's file by the
// release's, as it does with a file that nobody changed. The IDs in that file are not the node's.
func (h *history) learn(node, release table) (replaced bool) {
	if node.String() == release.String() && release.String() != h.Release {
		return true
	}
	last := parseTable(h.Release)
	for _, e := range release {
		if node.has(e.name()) && !last.has(e.name()) && !slices.Contains(h.Own, e.name()) {
			h.Own = append(h.Own, e.name())
		}
	}
	if h.IDs == nil {
		h.IDs = numbers{}
	}
	maps.Copy(h.IDs, node.numbers())
	return false
}

// assignIDs gives each account the ID that it has had on this node. A new one gets the release's, or the next free one.
func (h *history) assignIDs(accounts, release table) {
	if h.IDs == nil {
		h.IDs = numbers{}
	}
	inRelease := release.numbers()
	for _, e := range accounts {
		wanted, ok := e.id()
		if !ok {
			continue
		}
		id, known := h.IDs[e.name()]
		if !known {
			id = wanted
			for h.IDs.nameOf(id) != "" || id != wanted && inRelease.nameOf(id) != "" {
				id++
			}
			h.IDs[e.name()] = id
		}
		e[idField] = strconv.Itoa(id)
	}
}

// mergeTable drops the accounts that the release has dropped, except those in keep, and adds those that it has added.
// An account that was deleted on the node stays deleted.
func mergeTable(last, node, release table, keep []string, mergeEntry func(last, node, release entry) entry) table {
	var merged table
	for _, e := range node {
		_, isAccount := e.id()
		switch name := e.name(); {
		case isAccount && release.has(name):
			merged = append(merged, mergeEntry(last.find(name), e, release.find(name)))
		case !isAccount || !last.has(name) || slices.Contains(keep, name):
			merged = append(merged, slices.Clone(e))
		}
	}
	for _, e := range release {
		if !node.has(e.name()) && !last.has(e.name()) {
			merged = append(merged, slices.Clone(e))
		}
	}
	return merged
}

// mergeUser takes from the release each field that was not changed on the node.
func mergeUser(last, node, release entry) entry {
	merged := slices.Clone(node)
	for field := range min(len(last), len(node), len(release)) {
		if node[field] == last[field] {
			merged[field] = release[field]
		}
	}
	return merged
}

// mergeGroup adds and removes the members that the release has added and removed.
func mergeGroup(last, node, release entry) entry {
	members := slices.DeleteFunc(node.members(), func(name string) bool {
		return slices.Contains(last.members(), name) && !slices.Contains(release.members(), name)
	})
	for _, name := range release.members() {
		if !slices.Contains(last.members(), name) && !slices.Contains(members, name) {
			members = append(members, name)
		}
	}
	merged := slices.Clone(node)
	merged[membersField] = strings.Join(members, ",")
	return merged
}

// mergeShadow returns a line for each of the accounts and for no other. Passwords are the node's.
func mergeShadow(accounts, node, release table) table {
	merged := node.without(func(e entry) bool { return !accounts.has(e.name()) })
	for _, e := range release {
		if accounts.has(e.name()) && !merged.has(e.name()) {
			merged = append(merged, e)
		}
	}
	return merged
}

// mergeGShadow also repeats each group's members, as 'newgrp' lets in those that are listed here.
func mergeGShadow(groups, node, release table) table {
	merged := mergeShadow(groups, node, release)
	for index, e := range merged {
		if len(e) > membersField {
			merged[index] = slices.Clone(e)
			merged[index][membersField] = strings.Join(groups.find(e.name()).members(), ",")
		}
	}
	return merged
}
