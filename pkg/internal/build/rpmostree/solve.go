//go:build containers_image_openpgp

package rpmostree

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/osbuild/image-builder/pkg/depsolvednf"
	"github.com/osbuild/image-builder/pkg/rpmmd"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/blueprint"
	"imgbuild/pkg/internal/build/lock"
)

// Solve has osbuild's solver pin the packages of every role and format. It keeps the repositories' indexes in cacheDir.
func Solve(bp *blueprint.Blueprint, cacheDir string) (lock.RPM, error) {
	l, err := openLibrary(bp)
	if err != nil {
		return lock.RPM{}, err
	}
	const anyRef, anyDevice = "imgbuild", "/dev/null"
	commit, err := l.commit(anyRef, System{Services: services(bp, nil)})
	if err != nil {
		return lock.RPM{}, err
	}
	disk, err := l.medium(anyRef, "")
	if err != nil {
		return lock.RPM{}, err
	}
	installer, err := l.medium(anyRef, anyDevice)
	if err != nil {
		return lock.RPM{}, err
	}
	wanted, err := chains(commit, disk, installer)
	if err != nil {
		return lock.RPM{}, err
	}
	var said bytes.Buffer
	solver := depsolvednf.NewSolver(l.distro.ModulePlatformID(), l.distro.Releasever(), arch, l.distro.Name(), cacheDir)
	solver.SetDepsolveDNFPath(solverPath())
	solver.Stderr = &said
	solved, err := solver.DepsolveAll(wanted)
	if err != nil {
		return lock.RPM{}, fmt.Errorf("osbuild's solver fails: check the blueprint's packages and repositories, and the network\n%w\n%s", err, tail(said.String()))
	}
	pinned := lock.RPM{Trees: map[string]lock.RPMTree{}, Keys: map[string][]string{}}
	for name, result := range solved {
		if len(result.Modules) > 0 {
			return lock.RPM{}, problem.Errorf("a package comes from the module stream %s, and those are not applied", result.Modules[0].ModuleConfigFile.Data.Name).
				WithRemedy("name one without")
		}
		pinned.Trees[name] = lock.RPMTree{Requests: requests(wanted[name]), Transactions: l.pin(result, pinned.Keys)}
	}
	return pinned, nil
}

func isURL(key string) bool { return !strings.HasPrefix(key, "-----") }

// pin leaves the addresses out, and adds to keys those that the solver has fetched.
func (l *library) pin(result depsolvednf.DepsolveResult, keys map[string][]string) (transactions [][]lock.RPMPackage) {
	for _, packages := range result.Transactions {
		transaction := []lock.RPMPackage{}
		for _, pkg := range packages {
			transaction = append(transaction, lock.RPMPackage{Name: pkg.Name, Epoch: pkg.Epoch, Version: pkg.Version, Release: pkg.Release, Arch: pkg.Arch,
				Checksum: pkg.Checksum.String(), Repository: pkg.Repo.Name, Location: pkg.Location})
			if slices.ContainsFunc(l.repositories, func(repo rpmmd.RepoConfig) bool {
				return repo.Name == pkg.Repo.Name && slices.ContainsFunc(repo.GPGKeys, isURL)
			}) {
				keys[pkg.Repo.Name] = pkg.Repo.GPGKeys
			}
		}
		transactions = append(transactions, transaction)
	}
	return transactions
}

// unpin is the solver's answer again, with each repository where the blueprint has it now.
func (l *library) unpin(r Request, wanted map[string][]rpmmd.PackageSet) (map[string]depsolvednf.DepsolveResult, error) {
	const update = "run 'imgbuild lock --update' with the same --distro, --blueprint and --lock"
	repositories := append(slices.Clone(l.repositories), rpmmd.RepoConfig{Name: OwnRepository, BaseURLs: []string{r.OwnURL}})
	for i := range repositories {
		repo := &repositories[i]
		repo.Id = repo.Name
		if slices.ContainsFunc(repo.GPGKeys, isURL) {
			repo.GPGKeys = r.Lock.Keys[repo.Name]
		}
	}
	solved := map[string]depsolvednf.DepsolveResult{}
	for name, chain := range wanted {
		tree, result := r.Lock.Trees[name], depsolvednf.DepsolveResult{Repos: repositories}
		if missing := slices.DeleteFunc(requests(chain), func(request string) bool { return slices.Contains(tree.Requests, request) }); len(missing) > 0 {
			return nil, fmt.Errorf("the lock lacks %.200s: %s", strings.Join(missing, ", "), update)
		}
		if name == osPipeline {
			tree.Transactions = append(slices.Clone(tree.Transactions), r.Own)
		}
		for _, transaction := range tree.Transactions {
			var packages rpmmd.PackageList
			for _, pkg := range transaction {
				i := slices.IndexFunc(repositories, func(repo rpmmd.RepoConfig) bool { return repo.Name == pkg.Repository })
				if i < 0 {
					return nil, fmt.Errorf("the lock takes %s from the repository %s, which the blueprint does not have: %s", pkg.Name, pkg.Repository, update)
				}
				packages = append(packages, unpinned(pkg, &repositories[i]))
			}
			result.Transactions = append(result.Transactions, packages)
		}
		solved[name] = result
	}
	return solved, nil
}

func unpinned(pkg lock.RPMPackage, repo *rpmmd.RepoConfig) rpmmd.Package {
	algorithm, value, _ := strings.Cut(pkg.Checksum, ":")
	return rpmmd.Package{Name: pkg.Name, Epoch: pkg.Epoch, Version: pkg.Version, Release: pkg.Release, Arch: pkg.Arch, Location: pkg.Location,
		Checksum: rpmmd.Checksum{Type: algorithm, Value: value}, RepoID: repo.Id, Repo: repo,
		CheckGPG: repo.CheckGPG != nil && *repo.CheckGPG, IgnoreSSL: repo.IgnoreSSL != nil && *repo.IgnoreSSL}
}
