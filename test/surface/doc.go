// Package surface holds the tests that pin what users depend on: the names, types and defaults in
// the config, the command line, the API, the protocols, the SDK and the data folder.
//
// Each list in testdata has one promise a line. A test fails if the product does not keep one, and
// ignores whatever the product has besides. To add what is new to the lists:
//
//	go test ./test/surface -update
//
// That never removes a line. Remove one by hand only together with an entry in CHANGELOG.md.
package surface
