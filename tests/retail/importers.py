"""Small models of WooCommerce's and Shopify's product importers, each holding a shop that its export describes.

WooCommerce's follows its source: `WC_Product_CSV_Importer`, and `handle_updated_props` in its product store. Shopify's
follows its help pages, and assumes the worst where they are silent.
"""

import copy
import csv
import re
from pathlib import Path


def rows_of(path, separator):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file, delimiter=separator)
    return [list(zip(header, row, strict=True)) for row in rows]


class WooCommerce:
    """With "update existing products" ticked, and the columns mapped as it suggests."""

    def __init__(self, export, separator=",", decimal="."):
        self.separator, self.decimal = separator, decimal
        self.products = [self._fields(row) for row in rows_of(export, separator)]

    def _fields(self, row):
        # Headers match in lower case, Price is the regular price, and the later of two columns wins.
        fields = {re.sub("^price$", "regular price", name.strip().lower()): cell for name, cell in row}
        for name in fields.keys() & {"regular price", "sale price"}:
            digits = re.sub(r"[^\d.]", "", fields[name].replace(self.decimal, "."))
            fields[name] = float(digits) if digits else None
        return fields

    def run(self, path):
        for fields in map(self._fields, rows_of(path, self.separator)):
            key = "id" if fields.get("id") else "sku"
            (product,) = (one for one in self.products if one[key] == fields[key])
            product |= fields
            if (product.get("sale price") or 0) >= (product["regular price"] or 0):
                product["sale price"] = None

    def state(self):
        return copy.deepcopy(self.products)

    def without_prices(self):
        return [{name: cell for name, cell in one.items() if not name.endswith(" price")} for one in self.products]

    def price(self, sku, today):
        (product,) = (one for one in self.products if one["sku"] == sku)
        starts, ends = (product.get(f"date sale price {end}", "")[:10] or today for end in ("starts", "ends"))
        return (starts <= today <= ends and product.get("sale price")) or product["regular price"]


class Shopify:
    """With "overwrite products with matching handles" ticked."""

    OF_VARIANT = re.compile(r"Variant .*|Option\d Value|Cost per item")

    def __init__(self, export):
        self.products = {}
        self.run(export)

    def run(self, path):
        by_handle = {}
        for row in map(dict, rows_of(path, ",")):
            by_handle.setdefault(row["Handle"], []).append(row)
        for handle, rows in by_handle.items():
            assert rows[0]["Title"], "Title can't be blank"
            product = self.products.setdefault(handle, {"fields": {}, "variants": {}, "images": []})
            # An absent column keeps its field and a blank cell erases it, but an absent status means active.
            own = {name: cell for name, cell in rows[0].items() if not self.OF_VARIANT.fullmatch(name)}
            product["fields"] |= {"Status": "active"} | own
            if "Image Src" in own:
                product["images"] = [row["Image Src"] for row in rows]
            variants = {}
            for row in rows:
                cells = {name: cell for name, cell in row.items() if self.OF_VARIANT.fullmatch(name)}
                if any(cells.values()):
                    options = tuple(row.get(f"Option{n} Value", "") for n in "123")
                    variants[options] = product["variants"].get(options, {}) | cells
                    variants[options]["Variant Price"] = float(variants[options]["Variant Price"])
            product["variants"] = variants

    def state(self):
        return copy.deepcopy(self.products)

    def without_prices(self):
        products = self.state()
        for product in products.values():
            product["variants"] = [variant | {"Variant Price": None} for variant in product["variants"].values()]
        return products

    def variant(self, sku):
        variants = (one for product in self.products.values() for one in product["variants"].values())
        return next(one for one in variants if one["Variant SKU"] == sku)

    def price(self, sku, today):
        return self.variant(sku)["Variant Price"]
