package debian

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"imgbuild/pkg/blueprint"
)

// addAccounts makes the blueprint's groups and users, or changes those that a package made.
func addAccounts(ctx context.Context, groups []blueprint.Group, users []blueprint.User) error {
	// Accounts with a number go first, or one without could take that number.
	slices.SortStableFunc(groups, func(a, b blueprint.Group) int { return unnumbered(a.GID) - unnumbered(b.GID) })
	slices.SortStableFunc(users, func(a, b blueprint.User) int { return unnumbered(a.UID) - unnumbered(b.UID) })
	for _, group := range groups {
		if err := addGroup(ctx, group); err != nil {
			return fmt.Errorf("customizations.group %q: %w", group.Name, err)
		}
	}
	for _, user := range users {
		if err := addUser(ctx, user); err != nil {
			return fmt.Errorf("customizations.user %q: %w", user.Name, err)
		}
	}
	// A user may join another user's own group.
	for _, user := range users {
		if len(user.Groups) == 0 {
			continue
		}
		if err := inTree(ctx, "usermod", "--append", "--groups", strings.Join(user.Groups, ","), "--", user.Name); err != nil {
			return fmt.Errorf("customizations.user %q: %w", user.Name, err)
		}
	}
	return nil
}

func unnumbered(id *int) int {
	if id == nil {
		return 1
	}
	return 0
}

func addGroup(ctx context.Context, group blueprint.Group) error {
	program := "groupadd"
	if hasGroup(group.Name) {
		program = "groupmod"
	}
	return inTree(ctx, slices.Concat([]string{program}, idFlag("--gid", group.GID), []string{"--", group.Name})...)
}

func addUser(ctx context.Context, user blueprint.User) error {
	if user.GID != nil && inTree(ctx, "getent", "group", strconv.Itoa(*user.GID)) != nil {
		if err := addGroup(ctx, blueprint.Group{Name: user.Name, GID: user.GID}); err != nil {
			return err
		}
	}
	flags := slices.Concat(idFlag("--uid", user.UID), idFlag("--gid", user.GID))
	if user.Shell != "" {
		flags = append(flags, "--shell", user.Shell)
	}
	if user.Description != "" {
		flags = append(flags, "--comment", user.Description)
	}
	if user.Home != "" {
		flags = append(flags, "--home", user.Home)
	}
	if !slices.Contains(accountNames("/etc/passwd"), user.Name) {
		if user.GID == nil && hasGroup(user.Name) {
			flags = append(flags, "--gid", user.Name)
		}
		return inTree(ctx, slices.Concat([]string{"useradd", "--create-home"}, flags, []string{"--", user.Name})...)
	}
	if len(flags) == 0 {
		return nil
	}
	return inTree(ctx, slices.Concat([]string{"usermod"}, flags, []string{"--", user.Name})...)
}

func hasGroup(name string) bool { return slices.Contains(accountNames("/etc/group"), name) }

func idFlag(flag string, id *int) []string {
	if id == nil {
		return nil
	}
	return []string{flag, strconv.Itoa(*id)}
}
