package accounts

import (
	"slices"
	"strconv"
	"strings"
)

// The places of fields in a line of passwd, group or gshadow.
const (
	idField           = 2
	primaryGroupField = 3
	membersField      = 3
)

// entry is a line of an account file, split at its colons.
type entry []string

func (e entry) name() string { return e[0] }

// id returns the UID or GID. ok is false for a line that has none, such as a comment.
func (e entry) id() (id int, ok bool) {
	if len(e) <= primaryGroupField {
		return 0, false
	}
	id, err := strconv.Atoi(e[idField])
	return id, err == nil
}

func (e entry) members() []string {
	if len(e) <= membersField || e[membersField] == "" {
		return nil
	}
	return strings.Split(e[membersField], ",")
}

// table is an account file.
type table []entry

func parseTable(text string) table {
	var entries table
	for line := range strings.Lines(text) {
		entries = append(entries, strings.Split(strings.TrimSuffix(line, "\n"), ":"))
	}
	return entries
}

func (t table) String() string {
	var text strings.Builder
	for _, e := range t {
		text.WriteString(strings.Join(e, ":") + "\n")
	}
	return text.String()
}

// find returns nil if the table has no such name.
func (t table) find(name string) entry {
	for _, e := range t {
		if e.name() == name {
			return e
		}
	}
	return nil
}

func (t table) has(name string) bool { return t.find(name) != nil }

func (t table) without(unwanted func(entry) bool) table {
	return slices.DeleteFunc(slices.Clone(t), unwanted)
}

// numbers holds UIDs or GIDs, by name.
type numbers map[string]int

func (t table) numbers() numbers {
	ids := numbers{}
	for _, e := range t {
		if id, ok := e.id(); ok {
			ids[e.name()] = id
		}
	}
	return ids
}

// nameOf returns the first name that has the ID, or "".
func (n numbers) nameOf(id int) (first string) {
	for name, other := range n {
		if other == id && (first == "" || name < first) {
			first = name
		}
	}
	return first
}

// withGroupNames returns the users with the name of each one's primary group in place of its GID.
func withGroupNames(users table, gids numbers) table {
	named := make(table, len(users))
	for index, user := range users {
		named[index] = slices.Clone(user)
		if _, ok := user.id(); !ok {
			continue
		}
		if gid, err := strconv.Atoi(user[primaryGroupField]); err == nil && gids.nameOf(gid) != "" {
			named[index][primaryGroupField] = gids.nameOf(gid)
		}
	}
	return named
}
